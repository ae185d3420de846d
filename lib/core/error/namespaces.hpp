#pragma once

// A layer keeps what is private in cohort::detail::LAYER. Inside cohort::detail, that name hides a
// public namespace of the same name, so the private one takes in the public one.

namespace cohort {

namespace autograd {}
namespace libtorch {}
namespace nn {}
namespace optim {}
namespace rpc {}
namespace serial {}
namespace surrogate {}

// clang-format off
namespace detail::autograd { using namespace cohort::autograd; }
namespace detail::libtorch { using namespace cohort::libtorch; }
namespace detail::nn { using namespace cohort::nn; }
namespace detail::optim { using namespace cohort::optim; }
namespace detail::calls {}
namespace detail::rpc { using namespace cohort::rpc; using namespace calls; }
namespace detail::serial { using namespace cohort::serial; }
namespace detail::surrogate { using namespace cohort::surrogate; }
// clang-format on

}  // namespace cohort
