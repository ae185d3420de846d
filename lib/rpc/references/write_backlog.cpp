#include "rpc/references/write_backlog.hpp"

#include "core/async/progress.hpp"

namespace cohort::detail::rpc {

void WriteBacklog::add(FutureState& write, std::size_t bytes) {
  if (write.done()) return;
  ++load_->writes;
  load_->bytes += bytes;
  {
    const ContextScope no_context(nullptr);
    write.on_done([load = load_, bytes] {
      --load->writes;
      load->bytes -= bytes;
    });
  }
  if (current_fiber() != nullptr) return;
  wait_until([&] {
    return write.done() || (load_->writes <= max_writes_ && load_->bytes - bytes < max_bytes_);
  });
}

}  // namespace cohort::detail::rpc
