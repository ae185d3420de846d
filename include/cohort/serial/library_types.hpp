#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <valarray>

#include <cohort/serial/decoder.hpp>
#include <cohort/serial/description.hpp>
#include <cohort/serial/encoder.hpp>

// Types of other libraries, for which a user may already have functions. Those come first, so these
// codecs are not specialisations. Eigen's types are known by their members, without its headers.

namespace cohort::detail {

template <class T>
std::size_t read_element_count(ObjectReader& in) {
  return PlainData<T> ? in.read_length(sizeof(T)) : in.read_count();
}

template <class T>
concept IsValarray = std::same_as<T, std::valarray<typename T::value_type>>;

/// The bytes are those of cereal's functions for it, and for numbers so is the fingerprint.
template <class Array>
struct ValarrayCodec {
  using T = typename Array::value_type;

  static void describe(Description& type) {
    type.named<Array>();
    type.number(0);
    if constexpr (!std::is_arithmetic_v<T>) type.parts<T>();
  }
  static void encode(ObjectWriter& out, const Array& array) {
    out.write_number(array.size());
    out.put_elements(std::begin(array), array.size());
  }
  static void decode(ObjectReader& in, Array& array) {
    array.resize(read_element_count<T>(in));
    in.get_elements(std::begin(array), array.size());
  }
};

template <class Path>
struct PathCodec {
  static void describe(Description& type) { type.word("path"); }
  static void encode(ObjectWriter& out, const Path& path) {
    const auto arrays = out.at_least(Arrays::in_stream);  // It is parsed as soon as it is read.
    out.put(path.native());
  }
  static void decode(ObjectReader& in, Path& path) { path = in.take<typename Path::string_type>(); }
};

/// Excludes a class derived from an Eigen type, which may have fields of its own.
template <class T>
concept EigenObject = requires(T& matrix) {
  { matrix.derived() } -> std::same_as<T&>;
  matrix.resize(0, 0);
  T::RowsAtCompileTime;
};

// These own their elements, unlike an expression or a map.

template <class T>
concept EigenDense = EigenObject<T> && std::same_as<T, typename T::PlainObject> &&
    requires(T& matrix) {
  { matrix.data() } -> std::same_as<typename T::Scalar*>;
};

template <class T>
concept EigenSparse = EigenObject<T> && requires(T& matrix) {
  matrix.insertBackByOuterInner(0, 0);
};

template <class Matrix>
struct EigenShape {
  using Scalar = typename Matrix::Scalar;
  using Index = decltype(std::declval<Matrix&>().rows());

  static void describe(Description& type) {
    type.word(EigenDense<Matrix> ? "dense matrix" : "sparse matrix");
    type.number(static_cast<std::uint64_t>(Matrix::RowsAtCompileTime));
    type.number(static_cast<std::uint64_t>(Matrix::ColsAtCompileTime));
    type.number(Matrix::IsRowMajor != 0);
    type.parts<Scalar>();
  }

  static void write(ObjectWriter& out, const Matrix& matrix) {
    out.write_number(static_cast<std::uint64_t>(matrix.rows()));
    out.write_number(static_cast<std::uint64_t>(matrix.cols()));
  }

  /// `largest` bounds the extents that the type leaves free.
  static std::pair<Index, Index> read(ObjectReader& in, Index largest) {
    const auto extent = [&](Index fixed, Index most) {  // Negative where there is none.
      const auto choices = static_cast<std::size_t>(most < 0 ? largest : most) + 1;
      const auto found = static_cast<Index>(in.read_choice(choices, "a matrix's extent"));
      if (fixed >= 0 && found != fixed) in.reject("a matrix has the wrong shape");
      return found;
    };
    return {extent(Matrix::RowsAtCompileTime, Matrix::MaxRowsAtCompileTime),
            extent(Matrix::ColsAtCompileTime, Matrix::MaxColsAtCompileTime)};
  }
};

template <class Matrix>
struct EigenDenseCodec : EigenShape<Matrix> {
  using Shape = EigenShape<Matrix>;

  static void encode(ObjectWriter& out, const Matrix& matrix) {
    Shape::write(out, matrix);
    out.write_number(static_cast<std::uint64_t>(matrix.size()));
    out.put_elements(matrix.data(), static_cast<std::size_t>(matrix.size()));
  }

  static void decode(ObjectReader& in, Matrix& matrix) {
    const auto [rows, columns] = Shape::read(in, std::numeric_limits<typename Shape::Index>::max());
    const std::size_t count = read_element_count<typename Shape::Scalar>(in);
    std::size_t product = 0;
    if (__builtin_mul_overflow(rows, columns, &product) || product != count) {
      in.reject("a matrix's elements do not fit its shape");
    }
    matrix.resize(rows, columns);
    in.get_elements(matrix.data(), count);
  }
};

/// Each column, or row, is a count and then pairs of an index and a value.
template <class Matrix>
struct EigenSparseCodec : EigenShape<Matrix> {
  using Shape = EigenShape<Matrix>;
  using Index = typename Shape::Index;
  using Entry = typename Matrix::InnerIterator;

  static void encode(ObjectWriter& out, const Matrix& matrix) {
    const auto arrays = out.at_least(Arrays::in_stream);  // Values move as the matrix grows.
    Shape::write(out, matrix);
    out.write_number(static_cast<std::uint64_t>(matrix.outerSize()));
    for (Index outer = 0; outer < matrix.outerSize(); ++outer) {
      std::uint64_t count = 0;
      for (Entry entry(matrix, outer); entry; ++entry) ++count;
      out.write_number(count);
      for (Entry entry(matrix, outer); entry; ++entry) {
        out.write_number(static_cast<std::uint64_t>(entry.index()));
        out.put(entry.value());
      }
    }
  }

  static void decode(ObjectReader& in, Matrix& matrix) {
    constexpr Index largest = std::numeric_limits<typename Matrix::StorageIndex>::max();
    const auto [rows, columns] = Shape::read(in, largest);
    if (static_cast<Index>(in.read_count()) != (Matrix::IsRowMajor ? rows : columns)) {
      in.reject("a matrix's elements do not fit its shape");
    }
    matrix.resize(rows, columns);
    for (Index outer = 0; outer < matrix.outerSize(); ++outer) {
      matrix.startVec(outer);
      Index previous = -1;
      for (std::size_t left = in.read_count(); left > 0; --left) {
        const auto inner = static_cast<Index>(
            in.read_choice(static_cast<std::size_t>(matrix.innerSize()), "an entry's index"));
        if (inner <= std::exchange(previous, inner)) in.reject("a matrix's entries are unsorted");
        in.get(matrix.insertBackByOuterInner(outer, inner));
      }
    }
    matrix.finalize();
  }
};

}  // namespace cohort::detail
