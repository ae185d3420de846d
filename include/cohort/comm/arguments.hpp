#pragma once

#include <exception>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

#include <cohort/core/as_view.hpp>
#include <cohort/tensor/tensor.hpp>

// The parameter types of the collectives. Callers never name them: anything that `as_view` accepts
// converts, so the collectives themselves need not be templates.

namespace cohort {
namespace detail {

template <class T>
concept EigenReference = EigenLike<T> && !std::is_base_of_v<typename T::PlainObject, T>;

/// A type whose temporaries leave the memory that they refer to alive.
template <class T>
concept Borrows =
    is_any_of<std::remove_cvref_t<T>, View, ConstView> || std::ranges::borrowed_range<T> ||
    EigenReference<std::remove_cvref_t<T>> || MdspanLike<std::remove_cvref_t<T>>;

template <class T, class ViewType>
concept ViewableAs = MutablyViewable<T> ||(std::is_same_v<ViewType, ConstView>&& Viewable<T>);

template <class ViewType>
struct Argument {
  /// Keeps an error for later, so that the collective can report it to every rank.
  template <class Array>
  static Argument of(Array& array) {
    try {
      if constexpr (std::is_same_v<std::remove_const_t<Array>, Tensor>) {
        Argument argument{as_view(array), array.storage()->block().data, nullptr};
        argument.template attach<Tensor, is_recorded, note_unrecorded_write>(array);
        return argument;
      } else {
        return {as_view(array), nullptr, nullptr};
      }
    } catch (...) {
      return {{}, nullptr, std::current_exception()};
    }
  }

  /// Connects the argument to a tensor's autograd history. The tensor's library, Cohort or
  /// LibTorch, supplies `IsRecorded` and `Note`.
  template <class T, bool (*IsRecorded)(const T&), void (*Note)(const T&, const UnrecordedWrite&)>
  void attach(const T& array) {
    if constexpr (std::is_same_v<ViewType, ConstView>) {
      has_history = IsRecorded(array);
      if (has_history && !std::is_same_v<T, Tensor>) tensor = &array;
    } else {
      tensor = &array;
      note = [](const void* handle, const UnrecordedWrite& write) {
        Note(*static_cast<const T*>(handle), write);
      };
    }
  }

  /// Tells autograd that an output is about to be overwritten. Call it on the caller's thread,
  /// before the operation's call returns.
  void note_write(const UnrecordedWrite& write) const {
    if (tensor != nullptr) note(tensor, write);
  }

  ViewType view;
  std::shared_ptr<const void> owner;
  std::exception_ptr error;
  const void* tensor = nullptr;  ///< An output's handle, or an `UnrecordedWrite::foreign_input`.
  void (*note)(const void* tensor, const UnrecordedWrite& write) = nullptr;
  bool has_history = false;  ///< Of an input.
};

/// An array for a blocking call.
template <class ViewType>
struct BlockingArgument : Argument<ViewType> {
  template <ViewableAs<ViewType> Array>
  requires(std::is_same_v<ViewType, ConstView> || !Element<Array>)
      BlockingArgument(Array&& array)  // NOLINT(bugprone-forwarding-reference-overload)
      : Argument<ViewType>(Argument<ViewType>::of(array)) {}
};

/// An array for an asynchronous call.
template <class ViewType>
struct AsyncArgument : Argument<ViewType> {
  template <ViewableAs<ViewType> Array>
  requires(std::is_lvalue_reference_v<Array> || Borrows<Array>)
      AsyncArgument(Array&& array)  // NOLINT(bugprone-forwarding-reference-overload)
      : Argument<ViewType>(Argument<ViewType>::of(array)) {}

  template <ViewableAs<ViewType> Array>
  requires(!std::is_lvalue_reference_v<Array> && !Borrows<Array>) AsyncArgument(Array&&)
  = delete;  // A temporary would be gone before the operation ends.
};

/// Several arrays to be written.
class ArgumentList {
 public:
  std::span<const View> views() const noexcept { return views_.empty() ? borrowed_ : views_; }

  /// The error of the first array that could not be viewed, and its index if it was in a range.
  const std::exception_ptr& error() const noexcept { return error_; }
  std::optional<std::size_t> error_index() const noexcept { return error_index_; }

 protected:
  void borrow(std::span<const View> views) noexcept { borrowed_ = views; }

  void add(const Argument<View>& argument) {
    views_.push_back(argument.view);
    if (argument.owner) owners_.push_back(argument.owner);
    if (!error_) error_ = argument.error;
    // Noted at once, since a range may yield temporary handles.
    argument.note_write({"a coalesced collective", UnrecordedWrite::Kind::reduction});
  }

  template <class Range>
  void add_all(Range& arrays) {
    if constexpr (std::ranges::sized_range<Range>) views_.reserve(std::ranges::size(arrays));
    for (auto&& array : arrays) {
      add(Argument<View>::of(array));
      if (error_ && !error_index_) error_index_ = views_.size() - 1;
    }
  }

 private:
  std::span<const View> borrowed_;
  std::vector<View> views_;
  std::vector<std::shared_ptr<const void>> owners_;
  std::exception_ptr error_;
  std::optional<std::size_t> error_index_;
};

template <class Range>
concept RangeOfOutputs = std::ranges::range<Range> &&
    MutablyViewable<std::ranges::range_reference_t<Range>> &&
    (std::is_reference_v<std::ranges::range_reference_t<Range>> ||
     Borrows<std::ranges::range_reference_t<Range>> ||
     std::is_same_v<std::ranges::range_value_t<Range>, Tensor>);

}  // namespace detail

/// An array that a collective reads.
using Input = detail::BlockingArgument<ConstView>;

/// An array that a collective writes, and may read first.
using Output = detail::BlockingArgument<View>;

/// The same for asynchronous calls. The memory must stay valid, and be left alone, until the future
/// is ready; a temporary that owns its memory does not compile.
using AsyncInput = detail::AsyncArgument<ConstView>;
using AsyncOutput = detail::AsyncArgument<View>;

/// A range of arrays, such as `std::vector<View>` or `std::vector<Tensor>`, or a list in braces.
class OutputList : public detail::ArgumentList {
 public:
  OutputList(std::initializer_list<Output> arrays) {
    for (const Output& array : arrays) add(array);
  }

  template <detail::RangeOfOutputs Range>
  OutputList(Range&& arrays) {  // NOLINT(bugprone-forwarding-reference-overload)
    if constexpr (std::is_convertible_v<Range&, std::span<const View>>) {
      borrow(arrays);
    } else {
      add_all(arrays);
    }
  }
};

/// The same for asynchronous calls. The list itself may be a temporary; the arrays may not.
class AsyncOutputList : public detail::ArgumentList {
 public:
  AsyncOutputList(std::initializer_list<AsyncOutput> arrays) {
    for (const AsyncOutput& array : arrays) add(array);
  }

  template <detail::RangeOfOutputs Range>
  requires std::ranges::borrowed_range<Range> ||
      detail::Borrows<std::ranges::range_value_t<Range>> ||
      std::is_same_v<std::ranges::range_value_t<Range>, Tensor>
      AsyncOutputList(Range&& arrays) {  // NOLINT(bugprone-forwarding-reference-overload)
    add_all(arrays);
  }
};

}  // namespace cohort
