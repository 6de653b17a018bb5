"""Baton shares LLVM, and so its options, with numba and every other user of llvmlite in the process."""

import subprocess
import sys

# It needs a fresh process, in which Baton has compiled nothing yet.
NEIGHBOUR = '''
import threading
import llvmlite.binding as llvm
import baton
from baton import graph, ops

steps = "".join(
    f"%p{i} = getelementptr float, ptr %p, i64 {3 * i}\\n %a{i} = load float, ptr %p{i}\\n"
    f"%q{i} = fdiv float %x, %a{i}\\n %s{i + 1} = fadd float %s{i}, %q{i}\\n" for i in range(12)
)
text = f"define float @f(ptr %p, float %x, float %s0) {{ {steps} ret float %s12 }}"
text += """
define i64 @g(i64 %a, i64 %b) {
  %d = and i64 %a, %b
  %zero = icmp eq i64 %d, 0
  %r = select i1 %zero, i64 %a, i64 %d
  ret i64 %r
}"""

def emit(triple):
    machine = llvm.Target.from_triple(triple).create_target_machine(codemodel="default")
    return machine.emit_assembly(llvm.parse_assembly(text))

def theirs():
    return [emit("x86_64-linux-gnu"), emit("aarch64-linux-gnu")]

def set_option_and_let_another_thread_try(*arguments):
    set_option(*arguments)
    threads.append(thread := threading.Thread(target=lambda: seen.append(theirs())))
    thread.start()
    thread.join(0.05)

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
before, seen, threads = theirs(), [], []
set_option, llvm.set_option = llvm.set_option, set_option_and_let_another_thread_try
x = graph.Var("x", type=graph.f32[3])
baton.compile(graph.Module.of([x], {"y": ops.relu(x)}))
for thread in threads:
    thread.join()
assert seen and all(code == before for code in [*seen, theirs()])

# Each option would have shown.
set_option("test", "-disable-peephole")
assert (without_peephole := theirs())[0] != before[0]
set_option("test", "-enable-misched=false")
assert theirs()[1] != without_peephole[1]
'''


def test_another_librarys_code_is_unchanged_during_and_after_a_compile():
    subprocess.run([sys.executable, "-c", NEIGHBOUR], check=True)
