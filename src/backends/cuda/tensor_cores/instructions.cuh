/* Hopper's barriers, TMA copies and tile layouts. Addresses of 32 bits are in shared memory. */

#include "backends/cuda/tensor_cores/warp.cuh"

BZ_FUNCTION void bz_barrier_init(bz_u32 barrier, int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}
BZ_FUNCTION void bz_publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}
BZ_FUNCTION void bz_barrier_expect(bz_u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
BZ_FUNCTION void bz_barrier_arrive(bz_u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
BZ_FUNCTION void bz_barrier_wait(bz_u32 barrier, int parity) {
    asm volatile("{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;\n}" ::"r"(barrier), "r"(parity) : "memory");
}
/* The same address in another block of the cluster. */
BZ_FUNCTION bz_u32 bz_in_block(bz_u32 address, int rank) {
    bz_u32 there;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(address), "r"(rank));
    return there;
}
BZ_FUNCTION void bz_await_previous() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
BZ_FUNCTION void bz_cluster_sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

#define BZ_TENSOR_LOAD(form) "cp.async.bulk.tensor." form ".mbarrier::complete_tx::bytes"

BZ_FUNCTION void bz_load_tile(bz_u32 to, const void *map, bz_u32 barrier, int column, int row) {
    asm volatile(BZ_TENSOR_LOAD("2d.shared::cluster.global") " [%0], [%1, {%3, %4}], [%2];" ::"r"(to), "l"(map),
                 "r"(barrier), "r"(column), "r"(row) : "memory");
}
BZ_FUNCTION void bz_load_tile_for_pair(bz_u32 to, const void *map, bz_u32 barrier, int column, int row) {
    asm volatile(BZ_TENSOR_LOAD("2d.shared::cluster.global") ".multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to),
                 "l"(map), "r"(barrier), "r"(column), "r"(row), "h"((bz_u16)3) : "memory");
}
BZ_FUNCTION void bz_prefetch_tile(const void *map, int column, int row) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(map), "r"(column), "r"(row) : "memory");
}
BZ_FUNCTION void bz_prefetch_map(const void *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }
BZ_FUNCTION void bz_await_stores_read() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/* For the tensor cores: a tile whose rows are 2 * WIDTH bytes, swizzled over their whole length unless that is 16.
 * Its runs of eight rows lie RUN_BYTES apart. */
template <int WIDTH, int RUN_BYTES = 16 * WIDTH> BZ_FUNCTION bz_u64 bz_describe_tile(bz_u32 address) {
    constexpr bz_u64 swizzle = WIDTH == 64 ? 1 : WIDTH == 32 ? 2 : WIDTH == 16 ? 3 : 0;
    return (address & 0x3ffff) >> 4 | 1 << 16 | (bz_u64)(RUN_BYTES / 16) << 32 | swizzle << 62;
}
BZ_FUNCTION void bz_store_square(bz_u32 address, const bz_u32 *words) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

/* Keeps the compiler from moving a use of registers across the point where the tensor cores take or return them. */
template <int COUNT> BZ_FUNCTION void bz_pin(float (&d)[COUNT]) {
    BZ_UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(d[i])::"memory");
}
template <int COUNT> BZ_FUNCTION void bz_pin(int (&d)[COUNT]) {
    BZ_UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(d[i])::"memory");
}
