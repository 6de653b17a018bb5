"""From a kernel of loop IR to the functions of its launches."""
