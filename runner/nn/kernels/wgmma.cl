// Hopper's own instructions. NVIDIA's OpenCL compiler refuses them, so they are comments until the program is built
// again for its `ptx_target`. The host defines WGMMA as the product's text, and EACH_SUM as a list of its registers.

#define HOPPER(instruction) "//@" instruction

// Declares the place of up to 227 KiB of local memory, where OpenCL allows 48.
#define LARGE_LOCAL_MEMORY(name, bytes) \
    uint name; \
    __asm__ volatile(HOPPER(".shared .align 1024 .b8 " #name "[%1]; mov.u32 %0, " #name ";") : "=r"(name) : "n"(bytes))

// The tensor cores see what a lane has written to local memory only after this, and a barrier.
#define PUBLISH_TO_TENSOR_CORES() __asm__ volatile(HOPPER("fence.proxy.async.shared::cta;") ::: "memory")

// Products are asynchronous, in groups that complete in order.
#define BEGIN_PRODUCT_GROUP() __asm__ volatile(HOPPER("wgmma.fence.sync.aligned;") ::: "memory")
#define END_PRODUCT_GROUP() __asm__ volatile(HOPPER("wgmma.commit_group.sync.aligned;") ::: "memory")
#define AWAIT_PRODUCTS_BUT(groups) __asm__ volatile(HOPPER("wgmma.wait_group.sync.aligned %0;") :: "n"(groups) : "memory")

// Describes a matrix in local memory whose rows have CHUNKS chunks, in the order of CHUNK_OF. Adding 1 moves it by a chunk.
INLINE ulong matrix_at(uint place) { return (8ul / CHUNKS) << 62 | 8ul * CHUNKS << 32 | 1 << 16 | (place >> 4 & 0x3fff); }

// Four warps multiply 64 rows by their columns over two chunks. The sums are laid out as those of ptx.cl's products.
#define SUM_OPERAND(at) , "+" SUM_REGISTER(sums[at])
INLINE void add_product(ulong rows, ulong columns, SUM *sums) {
    __asm__ volatile(HOPPER(WGMMA) : "+" SUM_REGISTER(sums[0]) EACH_SUM(SUM_OPERAND) : "l"(rows), "l"(columns) : "memory");
}

// This keeps the compiler from reading the sums before the wait for them.
INLINE void receive_sums(SUM *sums) { __asm__ volatile("" : "+" SUM_REGISTER(sums[0]) EACH_SUM(SUM_OPERAND) :: "memory"); }
