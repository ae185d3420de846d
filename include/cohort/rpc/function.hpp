#pragma once

#include <string_view>
#include <type_traits>

namespace cohort::rpc {

template <class Signature>
class Function;

/// A name and a signature, known to caller and callee, who may be different programs:
///
///     constexpr rpc::Function<double(int, std::string)> look_up{"look_up"};
///
/// The parameters and the result are any types that can be encoded, and the result may be `void`.
template <class Result, class... Parameters>
class Function<Result(Parameters...)> {
  static_assert(((!std::is_lvalue_reference_v<Parameters> ||
                  std::is_const_v<std::remove_reference_t<Parameters>>)&&...),
                "cohort: a callee cannot change its caller's arguments. Return the new value");
  static_assert(std::is_same_v<Result, std::remove_cvref_t<Result>>,
                "cohort: a remote function returns a plain value");

 public:
  /// The text is not copied, and must outlive this object.
  constexpr explicit Function(std::string_view name) noexcept : name_(name) {}

  constexpr std::string_view name() const noexcept { return name_; }

 private:
  std::string_view name_;
};

}  // namespace cohort::rpc
