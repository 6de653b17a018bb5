"""Programs whose threads depend on each other. Each comes with what it computes from `X`."""

import numpy as np

from baton import tvm
from baton.tvm import te, tir
from baton.tvm.script import tir as T

X = np.random.default_rng(0).integers(1, 9, (8, 8)).astype("float32")
Square = T.Buffer(X.shape, "float32")


def reversed_rows():
    @T.prim_func
    def main(A: Square, B: Square):
        S = T.alloc_buffer((8,), "float32", scope="shared")
        for b in T.thread_binding(8, "blockIdx.x"):
            for t in T.thread_binding(8, "threadIdx.x"):
                S[t] = A[b, t]
                B[b, t] = S[7 - t]

    return main, X[:, ::-1]


def tiled_product():
    """As TVM prints a scheduled one: whole caches at the top, and fetches that bind the threads again."""

    @T.prim_func
    def main(A: Square, B: Square):
        left = T.alloc_buffer((8, 8), scope="shared")
        right = T.alloc_buffer((8, 8), scope="shared")
        total = T.alloc_buffer((8, 8), scope="local")
        for by in T.thread_binding(2, "blockIdx.y"):
            for bx in T.thread_binding(2, "blockIdx.x"):
                for ty in T.thread_binding(4, "threadIdx.y"):
                    for tx in T.thread_binding(4, "threadIdx.x"):
                        for tile in range(2):
                            for y in T.thread_binding(4, "threadIdx.y"):
                                for x in T.thread_binding(4, "threadIdx.x"):
                                    left[by * 4 + y, tile * 4 + x] = A[by * 4 + y, tile * 4 + x]
                                    right[tile * 4 + y, bx * 4 + x] = A[tile * 4 + y, bx * 4 + x]
                            for k in range(4):
                                with T.block("product"):
                                    i, j = T.axis.S(8, by * 4 + ty), T.axis.S(8, bx * 4 + tx)
                                    r = T.axis.R(8, tile * 4 + k)
                                    with T.init():
                                        total[i, j] = T.float32(0)
                                    total[i, j] = total[i, j] + left[i, r] * right[r, j]
                        B[by * 4 + ty, bx * 4 + tx] = total[by * 4 + ty, bx * 4 + tx]

    return main, X @ X


def total_across_threads():
    @T.prim_func
    def main(A: Square, B: Square):
        total = T.alloc_buffer((1,), scope="local")
        for y in T.thread_binding(8, "threadIdx.y"):
            for x in T.thread_binding(8, "threadIdx.x"):
                with T.block("sum"):
                    k = T.axis.reduce(8, x)
                    with T.init():
                        total[0] = T.float32(0)
                    total[0] = total[0] + A[y, k]
                B[y, x] = total[0] - A[y, x]

    return main, X.sum(1, keepdims=True) - X


def local_across_loops():
    @T.prim_func
    def main(A: Square, B: Square):
        for b in T.thread_binding(8, "blockIdx.x"):
            own = T.alloc_buffer((1,), scope="local")
            own[0] = T.float32(1)
            for t in T.thread_binding(8, "threadIdx.x"):
                own[0] = own[0] + A[b, t]
            for t in T.thread_binding(8, "threadIdx.x"):
                B[b, t] = own[0]

    return main, X + 1


def barrier_on_global_memory():
    @T.prim_func
    def main(A: Square, B: Square):
        for b in T.thread_binding(8, "blockIdx.x"):
            for t in T.thread_binding(8, "threadIdx.x"):
                B[b, t] = A[b, t]
                T.tvm_storage_sync("shared")
                neighbour = B[b, (t + 1) % 8]
                T.tvm_storage_sync("shared")
                B[b, t] = neighbour

    return main, np.roll(X, -1, 1)


def lowered(define):
    y = define(x := te.placeholder(X.shape))
    return tvm.lower(te.create_schedule(y.op), [x, y])["main"]


def running_sums_by_ir_builder():
    def write(ins, outs):
        ib, b, t = tir.ir_builder.create(), te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
        ib.scope_attr(t, "thread_extent", 8)
        ib.scope_attr(b, "thread_extent", 8)
        sums, step = ib.allocate("float32", 8, scope="shared"), ib.allocate("int32", 1, scope="local")
        sums[t], step[0] = ib.buffer_ptr(ins[0])[b, t], 1
        with ib.while_loop(step[0] < 8):
            before = ib.let("before", tir.if_then_else(t >= step[0], sums[t - step[0]], 0.0))
            ib.emit(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))
            sums[t] += before
            step[0] *= 2
        ib.buffer_ptr(outs[0])[b, t] = sums[t]
        return ib.get()

    return lowered(lambda x: te.extern(X.shape, [x], write)), X.cumsum(1)


def transposed_by_hybrid_script():
    @te.hybrid.script
    def transposed(x):
        y = output_tensor(x.shape, x.dtype)  # noqa: F821
        for i in bind("threadIdx.y", 8):  # noqa: F821
            for j in bind("threadIdx.x", 8):  # noqa: F821
                tile = allocate((8, 8), x.dtype, "shared")  # noqa: F821
                tile[i, j] = x[i, j]
                y[i, j] = tile[j, i]
        return y

    return lowered(transposed), X.T


PROGRAMS = [
    reversed_rows,
    tiled_product,
    total_across_threads,
    local_across_loops,
    barrier_on_global_memory,
    running_sums_by_ir_builder,
    transposed_by_hybrid_script,
]
