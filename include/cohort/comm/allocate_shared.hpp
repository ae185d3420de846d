#pragma once

#include <cohort/comm/group.hpp>
#include <cohort/tensor/tensor.hpp>

namespace cohort {

/// Collective. A tensor of zeros for each rank, in memory that the ranks of its host can all see,
/// so that reducing it needs no staging copy. Where shared memory is off or full, the tensor is
/// ordinary and gives the same results. Freeing it is local, and it may outlive MPI.
Tensor allocate_shared(const Group& group, const Shape& shape, DType dtype = DType::float32);

/// Whether the tensor really is in shared memory.
bool is_shared(const Tensor& tensor);

}  // namespace cohort
