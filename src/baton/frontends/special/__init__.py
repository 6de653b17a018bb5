"""Special functions, as elementwise formulas in float64.

No coefficient is written down. Each is worked out, when it is first needed, from a series or an integral that
the source states. These are not operators, since NumPy has no references for them.
"""
