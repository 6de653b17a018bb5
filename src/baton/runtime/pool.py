"""The process's one thread pool, generated as LLVM IR.

A parallel loop is cut into chunks, and each thread is dealt a contiguous run of them, so that layer
after layer it works on data that its own cache holds. It takes its own from the front, then steals
others' from the back. The caller works too, and waits for chunks rather than for workers: a worker
that is asleep, descheduled or lost in a fork delays nothing.
"""

from __future__ import annotations

import ctypes
import os

import llvmlite.binding as llvm

from baton.base import forks
from baton.runtime import jit
from baton.runtime.cores import usable_cores

MOST_THREADS = 256
_CHUNKS_PER_THREAD = 16
# About 0.3 ms. That outlasts the gaps between kernels; waking a sleeper costs 30 to 50 microseconds.
_SPINS_BEFORE_SLEEP = 8192

# Byte offsets in the pool. Words that different threads write are 128 bytes apart.
_FIELDS = {
    "busy": 0,
    "epoch": 128,
    "task": 136,
    "closure": 144,
    "count": 152,
    "chunks": 160,
    "threads": 168,
    "openmp.parallel": 176,  # If these two are set, the workers are OpenMP's.
    "openmp.number": 184,
    "done": 256,
    "status": 264,
    "sleepers": 384,
    "started": 392,
    "mutex": 512,
    "wakeup": 640,
    "runs": 768,  # For each thread, its unclaimed chunks: `end << 32 | next`.
}
_POOL_BYTES = _FIELDS["runs"] + 128 * MOST_THREADS


def pool_ir(triple: str) -> str:
    """Return the thread pool's LLVM IR."""
    fields = "\n".join(f"  %{name} = getelementptr i8, ptr %pool, i64 {at}" for name, at in _FIELDS.items())
    on_x86 = triple.startswith("x86")
    pause = "void @llvm.x86.sse2.pause(" if on_x86 else "void @llvm.aarch64.isb(i32"
    return f"""
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare {pause})

; One turn of a spin. It sometimes yields, in case the thread waited for needs this very core.
define internal void @relax(i64 %turn) {{
  call {pause}{"" if on_x86 else " 15"})
  %phase = and i64 %turn, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %yield, label %exit
yield:
  call i32 @sched_yield()
  br label %exit
exit:
  ret void
}}

; Claim and run chunks until none is left. A claim keeps the job alive, so the job is read after it.
define internal void @work(ptr %pool, i64 %self, i64 %participants) {{
entry:
{fields}
  br label %look
look:
  %step = phi i64 [0, %entry], [%step, %claim], [%step, %ran], [%next.step, %move]
  %finished = phi i64 [0, %entry], [%finished, %claim], [%more, %ran], [%finished, %move]
  %sum = add i64 %self, %step
  %owner = urem i64 %sum, %participants
  %run = getelementptr [128 x i8], ptr %runs, i64 %owner
  %range = load atomic i64, ptr %run monotonic, align 8
  %front = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %front, %end
  br i1 %any, label %claim, label %move
claim:
  %own = icmp eq i64 %step, 0
  %change = select i1 %own, i64 1, i64 -4294967296
  %rest = add i64 %range, %change
  %exchange = cmpxchg ptr %run, i64 %range, i64 %rest acquire monotonic
  %won = extractvalue {{i64, i1}} %exchange, 1
  br i1 %won, label %execute, label %look
execute:
  %back = sub i64 %end, 1
  %chunk = select i1 %own, i64 %front, i64 %back
  %n = load i64, ptr %count
  %parts = load i64, ptr %chunks
  %low = mul i64 %chunk, %n
  %high = add i64 %low, %n
  %begin = udiv i64 %low, %parts
  %stop = udiv i64 %high, %parts
  %function = load ptr, ptr %task
  %data = load ptr, ptr %closure
  %result = call i32 %function(ptr %data, i64 %begin, i64 %stop)
  %failed = icmp ne i32 %result, 0
  br i1 %failed, label %report, label %ran
report:
  store atomic i32 %result, ptr %status monotonic, align 4
  br label %ran
ran:
  %more = add i64 %finished, 1
  br label %look
move:
  %next.step = add i64 %step, 1
  %others = icmp ult i64 %next.step, %participants
  br i1 %others, label %look, label %exit
exit:
  atomicrmw add ptr %done, i64 %finished release
  ret void
}}

define internal ptr @worker(ptr %pool) {{
entry:
{fields}
  %earlier = atomicrmw add ptr %started, i64 1 monotonic
  %self = add i64 %earlier, 1
  br label %wake
wake:
  %seen = load atomic i64, ptr %epoch acquire, align 8
  %participants = load atomic i64, ptr %threads monotonic, align 8
  %wanted = icmp ult i64 %self, %participants
  br i1 %wanted, label %help, label %sleep
help:
  call void @work(ptr %pool, i64 %self, i64 %participants)
  br label %spin
spin:
  %turn = phi i64 [0, %help], [%next.turn, %wait]
  %now = load atomic i64, ptr %epoch monotonic, align 8
  %idle = icmp eq i64 %now, %seen
  br i1 %idle, label %wait, label %wake
wait:
  call void @relax(i64 %turn)
  %next.turn = add i64 %turn, 1
  %patient = icmp ult i64 %turn, {_SPINS_BEFORE_SLEEP}
  br i1 %patient, label %spin, label %sleep
sleep:
  ; Announce, then look again. The launcher does the reverse, so one of the two sees the other.
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers, i64 1 seq_cst
  %last = load atomic i64, ptr %epoch seq_cst, align 8
  %still = icmp eq i64 %last, %seen
  br i1 %still, label %block, label %rise
block:
  call i32 @pthread_cond_wait(ptr %wakeup, ptr %mutex)
  br label %rise
rise:
  atomicrmw sub ptr %sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %wake
}}

; What each thread of an OpenMP team does. If the team is smaller than was asked for, it steals the rest.
define internal void @guest(ptr %pool) {{
{fields}
  %ask = load ptr, ptr %openmp.number
  %number = call i32 %ask()
  %self = zext i32 %number to i64
  %participants = load atomic i64, ptr %threads monotonic, align 8
  call void @work(ptr %pool, i64 %self, i64 %participants)
  ret void
}}

define i32 @baton_launch(ptr %pool, i64 %allowed, ptr %function, ptr %data, i64 %n) {{
entry:
{fields}
  %participants = call i64 @llvm.smin.i64(i64 %allowed, i64 %n)
  %shared = icmp sgt i64 %participants, 1
  br i1 %shared, label %acquire, label %alone
acquire:
  ; If another caller has the pool, its threads have the cores.
  %was = atomicrmw xchg ptr %busy, i64 1 acquire
  %free = icmp eq i64 %was, 0
  br i1 %free, label %publish, label %alone
alone:
  %only = call i32 %function(ptr %data, i64 0, i64 %n)
  ret i32 %only
publish:
  %most = mul i64 %participants, {_CHUNKS_PER_THREAD}
  %parts = call i64 @llvm.smin.i64(i64 %most, i64 %n)
  store ptr %function, ptr %task
  store ptr %data, ptr %closure
  store i64 %n, ptr %count
  store i64 %parts, ptr %chunks
  store atomic i64 %participants, ptr %threads monotonic, align 8
  store atomic i32 0, ptr %status monotonic, align 4
  store atomic i64 0, ptr %done monotonic, align 8
  br label %deal
deal:
  %owner = phi i64 [0, %publish], [%dealt, %deal]
  %front = phi i64 [0, %publish], [%end, %deal]
  %dealt = add i64 %owner, 1
  %scaled = mul i64 %dealt, %parts
  %end = udiv i64 %scaled, %participants
  %upper = shl i64 %end, 32
  %range = or i64 %upper, %front
  %run = getelementptr [128 x i8], ptr %runs, i64 %owner
  store atomic i64 %range, ptr %run release, align 8
  %others = icmp ult i64 %dealt, %participants
  br i1 %others, label %deal, label %start
start:
  %parallel = load ptr, ptr %openmp.parallel
  %own = icmp eq ptr %parallel, null
  br i1 %own, label %announce, label %borrow
borrow:
  %team = trunc i64 %participants to i32
  call void %parallel(ptr @guest, ptr %pool, i32 %team, i32 0)
  br label %exit
announce:
  atomicrmw add ptr %epoch, i64 1 seq_cst
  %asleep = load atomic i64, ptr %sleepers seq_cst, align 8
  %needed = call i1 @needs_waking(ptr %pool, i64 %asleep, i64 %participants)
  br i1 %needed, label %rouse, label %join
rouse:
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %wakeup)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %join
join:
  call void @work(ptr %pool, i64 0, i64 %participants)
  br label %wait
wait:
  %turn = phi i64 [0, %join], [%next.turn, %pause]
  %finished = load atomic i64, ptr %done acquire, align 8
  %all = icmp eq i64 %finished, %parts
  br i1 %all, label %exit, label %pause
pause:
  call void @relax(i64 %turn)
  %next.turn = add i64 %turn, 1
  br label %wait
exit:
  %result = load atomic i32, ptr %status monotonic, align 4
  store atomic i64 0, ptr %busy release, align 8
  ret i32 %result
}}

; Workers beyond the participants are meant to be asleep; it is only more sleepers than those that matter.
define internal i1 @needs_waking(ptr %pool, i64 %asleep, i64 %participants) {{
{fields}
  %workers = load atomic i64, ptr %started monotonic, align 8
  %awake = sub i64 %workers, %asleep
  %helpers = sub i64 %participants, 1
  %short = icmp slt i64 %awake, %helpers
  %some = icmp sgt i64 %asleep, 0
  %needed = and i1 %short, %some
  ret i1 %needed
}}

define void @baton_pool_init(ptr %pool) {{
{fields}
  call void @llvm.memset.p0.i64(ptr %pool, i8 0, i64 {_POOL_BYTES}, i1 false)
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %wakeup, ptr null)
  ret void
}}

define i32 @baton_pool_add_worker(ptr %pool) {{
  %thread = alloca i64
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @worker, ptr %pool)
  ret i32 %error
}}

@baton_pool = global [{_POOL_BYTES} x i8] zeroinitializer, align 128
"""


def pool_object(triple: str) -> bytes:
    """Compile the thread pool to an object file."""
    jit.require_room_to_compile(text := pool_ir(triple))
    jit.initialize_llvm()
    machine = llvm.Target.from_triple(triple).create_target_machine(opt=1, reloc="pic", codemodel="large")
    return bytes(machine.emit_object(llvm.parse_assembly(text)))


class Pool:
    """The loaded thread pool. It starts workers as they are needed, and again after a fork."""

    def __init__(self) -> None:
        code = pool_object(jit.host_triple())
        library = jit.link([code], ["baton_launch", "baton_pool", "baton_pool_init", "baton_pool_add_worker"])
        self._library = library  # Workers never exit, so their code is never unloaded.
        self.launch: int = library["baton_launch"]
        self.address: int = library["baton_pool"]
        self._init = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["baton_pool_init"])
        self._add_worker = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(library["baton_pool_add_worker"])
        self._growing = forks.Lock()
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._init(self.address)
        self._threads = 1

    def reserve(self, threads: int) -> None:
        """Start enough workers for `threads` threads.

        If the system refuses one, the others take its share.
        """
        if threads > self._threads:
            with self._growing:
                for _ in range(self._threads, threads):
                    self._add_worker(self.address)
                self._threads = max(threads, self._threads)


class OpenMpPool(Pool):
    """A pool with no workers of its own. Each loop runs on a team of the OpenMP that `library` links to."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._openmp = {"openmp.parallel": library.GOMP_parallel, "openmp.number": library.omp_get_thread_num}
        self._process = os.getpid()
        super().__init__()

    def _start_afresh(self) -> None:
        super()._start_afresh()
        # GNU OpenMP would wait for ever for the threads that a fork has lost, so a child starts its own.
        if os.getpid() == self._process:
            self._threads = MOST_THREADS
            for field, function in self._openmp.items():
                address = ctypes.cast(function, ctypes.c_void_p).value
                ctypes.c_void_p.from_address(self.address + _FIELDS[field]).value = address


_pool: Pool | None = None
_creating = forks.Lock()


def shared_pool() -> Pool:
    global _pool
    with _creating:
        _pool = _pool or Pool()
    return _pool


def available_cores() -> int:
    return min(usable_cores(), MOST_THREADS)
