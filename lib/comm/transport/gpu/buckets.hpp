#pragma once

#include "comm/base/transport.hpp"

// Coalesced collectives on a GPU. Large pieces move in place. Small ones are packed, by one kernel
// a bucket, and each bucket is packed and unpacked while its neighbours are on the wire.

namespace cohort::detail::comm {

Task broadcast_gpu_buckets(Transport& transport, IoVec pieces, int root, int rank,
                           std::size_t bucket_bytes);

/// The pieces have the reduction's dtype.
Task reduce_gpu_buckets(Transport& transport, IoVec pieces, Reduction reduction,
                        std::size_t bucket_bytes);

}  // namespace cohort::detail::comm
