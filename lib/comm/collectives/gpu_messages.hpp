#pragma once

#include "comm/engine/gpu/stream_sync.hpp"

// Sends and receives of which this rank's array is on a GPU. The other end may be on either device.

namespace cohort::detail::comm {

Task send_from_gpu(Channel& channel, Name name, const Argument<ConstView>& data, int destination,
                   int tag, StreamSync* stream_sync);

Task receive_on_gpu(Channel& channel, Name name, const Argument<View>& data, int source, int tag,
                    int* sender, StreamSync* stream_sync);

}  // namespace cohort::detail::comm
