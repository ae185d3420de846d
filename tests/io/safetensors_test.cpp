#include <cohort/io/safetensors.hpp>

#include <sys/resource.h>
#include <sys/stat.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <random>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cohort/core/error.hpp>

namespace cohort {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr const char* pytorch_file = FIXTURE_DIRECTORY "/io/pytorch.safetensors";

std::string contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.view().data()), tensor.layout().nbytes()};
}

std::string length_prefix(std::uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof length};
}

std::string file_with(const std::string& header, const std::string& data = "") {
  return length_prefix(header.size()) + header + data;
}

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                     offsets);
}

class Safetensors : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "cohort-io-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder = name;
    path = folder / "model.safetensors";
  }
  void TearDown() override { fs::remove_all(folder); }

  NamedTensors load_bytes(const std::string& bytes) const {
    fs::remove(path);
    std::ofstream(path, std::ios::binary) << bytes;
    return load_safetensors(path);
  }

  void expect_refused(const std::string& bytes, const std::string& cause) const {
    EXPECT_THAT([&] { load_bytes(bytes); },
                ThrowsMessage<IoError>(AllOf(
                    StartsWith("load_safetensors: '" + path.string() + "': "), HasSubstr(cause))));
  }

  void expect_header_refused(const std::string& members, std::size_t data_bytes,
                             const std::string& cause) const {
    expect_refused(file_with("{" + members + "}", std::string(data_bytes, '\0')), cause);
  }

  std::ptrdiff_t file_count() const { return std::distance(fs::directory_iterator(folder), {}); }

  fs::path folder;
  fs::path path;
  const NamedTensors small{{"w", Tensor::from({1.0F, 2.0F})}};
};

TEST_F(Safetensors, AFileOfAnotherFormatIsCalledWhatItIs) {
  const std::string zip = "PK\3\4" + std::string(26, '\0');
  expect_refused(zip + "model/data.pkl", "that torch.save wrote. Load it in Python");
  expect_refused(zip + "weight.npy", "NumPy .npz");
  expect_refused(contents(FIXTURE_DIRECTORY "/torchscript/column.pt"), "torch.jit.save");
  expect_refused(contents(FIXTURE_DIRECTORY "/torchscript/dropout.pt"), "torch.jit.save");
  expect_refused("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.",
                 "legacy format of torch.save");
  expect_refused("\x80\x04N.", "a Python pickle");
  expect_refused("\x93NUMPY\x01\x00v\x00{'descr'"s, "NumPy .npy");
  expect_refused("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull");
  expect_refused(R"({"metadata": {"total_size": 8}, "weight_map": {}})",
                 "index of a sharded model");
  expect_refused("<!doctype html>\n<html>", "a web page");

  // This header's length starts as a pickle does.
  const std::string file = file_with("{}" + std::string(0x280 - 2, ' '));
  EXPECT_TRUE(load_bytes(file).empty());
  expect_refused(file.substr(0, 100), "it is truncated");
}

TEST_F(Safetensors, ReadsWhatPyTorchWrote) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, tensor] : load_safetensors(pytorch_file)) tensors[name] = tensor;

  for (int code = 0; code < static_cast<int>(DType::complex128); ++code) {
    const auto dtype = static_cast<DType>(code);
    const Tensor expected = Tensor::empty({2, 3}, dtype);
    expected.copy_from(Tensor::from({0, 1, 2, 3, 4, 5}, {2, 3}));
    const Tensor& tensor = tensors.at(to_string(dtype));
    EXPECT_EQ(to_string(tensor.layout()), to_string(expected.layout()));
    EXPECT_EQ(bytes_of(tensor), bytes_of(expected)) << to_string(dtype);
  }
  EXPECT_EQ(tensors.at("scalar").ndim(), 0);
  EXPECT_EQ(tensors.at("scalar").item(), -2.5);
  EXPECT_TRUE(tensors.at("empty").shape() == Shape(3, 0, 2));
  EXPECT_TRUE(std::isinf(tensors.at("größe \"quoted\"").item()));
  EXPECT_EQ(load_safetensors_metadata(pytorch_file), (SafetensorsMetadata{{"format", "pt"}}));
}

TEST_F(Safetensors, RoundTripKeepsOrderBitsAndMetadata) {
  NamedTensors saved = load_safetensors(pytorch_file);
  std::reverse(saved.begin(), saved.end());
  const SafetensorsMetadata metadata{{"", "\n\\"}, {"dtype", "zero\0byte"s}};
  save_safetensors(saved, path, metadata);

  const NamedTensors loaded = load_safetensors(path);
  ASSERT_EQ(loaded.size(), saved.size());
  for (std::size_t i = 0; i < saved.size(); ++i) {
    EXPECT_EQ(loaded[i].name, saved[i].name);
    EXPECT_EQ(to_string(loaded[i].tensor.layout()), to_string(saved[i].tensor.layout()));
    EXPECT_EQ(bytes_of(loaded[i].tensor), bytes_of(saved[i].tensor));
  }
  EXPECT_EQ(load_safetensors_metadata(path), metadata);
}

TEST_F(Safetensors, PacksStridedTensorsAndAlignsEveryOne) {
  std::vector<std::int16_t> values{1, 2, 3};
  save_safetensors({{"a", Tensor::from({true})}, {"b", Tensor::wrap(View(&values[2], {2}, {-2}))}},
                   path);
  const std::string header =
      "{" + entry("a", "BOOL", "[1]", "[4,5]") + "," + entry("b", "I16", "[2]", "[0,4]") + "}";
  EXPECT_EQ(contents(path), file_with(fmt::format("{:112}", header), "\3\0\1\0\1"s));
}

TEST_F(Safetensors, AcceptsWhatOtherWritersProduce) {
  const NamedTensors loaded = load_bytes(file_with(
      R"({"__metadata__":null,"odd":{"data_offsets":[1,5],"extra":{"shape":[-1,{}]},"shape":[],)"
      R"("dtype":"I32"},)" +
          entry("first", "U8", "[1]", "[0,1]") + "," + entry("empty", "F64", "[0]", "[1,1]") +
          "} \n",
      "\7\2\1\0\0"s));
  ASSERT_EQ(loaded.size(), 3);
  EXPECT_EQ(loaded[0].tensor.item(), 258);
  EXPECT_EQ(loaded[1].tensor.item(), 7);
  EXPECT_TRUE(load_bytes(file_with("{}")).empty());
  EXPECT_TRUE(load_bytes(file_with("\t\n {}")).empty());
  const std::string mask = file_with("{" + entry("a", "BOOL", "[3]", "[0,3]") + "}", "\0\2\xff"s);
  EXPECT_EQ(bytes_of(load_bytes(mask).at(0).tensor), "\0\1\1"s);
}

TEST_F(Safetensors, ReadsEveryDtypeAtEveryAlignment) {
  const NamedTensors expected = load_safetensors(pytorch_file);
  const std::string whole = contents(pytorch_file);
  std::uint64_t length = 0;
  whole.copy(reinterpret_cast<char*>(&length), sizeof length);
  for (std::size_t padding = 1; padding < 8; ++padding) {
    const NamedTensors loaded = load_bytes(
        file_with(whole.substr(8, length) + std::string(padding, ' '), whole.substr(8 + length)));
    ASSERT_EQ(loaded.size(), expected.size());
    for (std::size_t i = 0; i < loaded.size(); ++i) {
      const Tensor& tensor = loaded[i].tensor;
      EXPECT_EQ(bytes_of(tensor), bytes_of(expected[i].tensor));
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.view().data()) % size_of(tensor.dtype()),
                0);
    }
  }
}

TEST_F(Safetensors, RefusesAtALimitWithoutLookingFurther) {
  EXPECT_EQ(load_bytes(file_with("{" + entry("a", "U8", "[1,1,1,1,1,1,1,1]", "[0,1]") + "}", "x"))
                .at(0)
                .tensor.ndim(),
            8);
  expect_refused(file_with(R"({"a":{"shape":[1,1,1,1,1,1,1,1,1,not JSON)"), "than 8 dimensions");
  // A sparse file of a terabyte that claims to be all header.
  std::ofstream(path, std::ios::binary) << length_prefix(std::uint64_t{1} << 40);
  fs::resize_file(path, 8 + (std::uint64_t{1} << 40));
  EXPECT_THAT([&] { load_safetensors(path); }, ThrowsMessage<IoError>(HasSubstr("the limit is")));
}

TEST_F(Safetensors, RefusesBadFraming) {
  expect_refused("", "0 bytes, too few");
  expect_refused(length_prefix(100'000'001), "the limit is 100000000");
  expect_refused(length_prefix(~std::uint64_t{0}), "not a safetensors file");
  expect_refused(length_prefix(100) + "{}", "truncated");
  expect_refused(file_with(""), "not a JSON object");
  expect_refused(file_with("[]"), "not a JSON object");
  expect_refused(file_with("{}\0junk"s), "not a JSON object");
  expect_refused(file_with("{}junk"), "not valid JSON at byte 3");
  expect_refused(file_with("{\"\xff\":{}}"), "not valid JSON");
  expect_header_refused(R"("a":{"extra":)" + std::string(1'000'000, '['), 0, "deeper than 16");
}

TEST_F(Safetensors, RefusesBadEntries) {
  const std::string one = entry("a", "U8", "[1]", "[0,1]");
  expect_header_refused(one + "," + one, 1, "lists 'a' twice");
  expect_header_refused(R"("a":{"shape":[],"shape":[]})", 0, "the key 'shape' twice");
  expect_header_refused(R"("a":{"dtype":"U8","shape":[]})", 1, "no data_offsets");
  expect_header_refused(R"("a":{"dtype":4})", 0, "dtype of 'a' must be a string");
  expect_header_refused(R"("a":[])", 0, "'a' must be a JSON object");
  expect_header_refused(R"("__metadata__":{"step":3})", 0, "metadata 'step' must be a string");
  expect_header_refused(entry("a", "F8_E4M3", "[1]", "[0,1]"), 1, "dtype 'F8_E4M3'");
  for (const char* shape : {"[-1]", "[1.0]", "[[1]]", "1", "null", "[18446744073709551616]"}) {
    expect_header_refused(entry("a", "U8", shape, "[0,1]"), 1, "shape of 'a' must be a list");
  }
  for (const char* offsets : {"[0]", "[0,1,1]", "[-1,0]", "{}"}) {
    expect_header_refused(entry("a", "U8", "[1]", offsets), 1, "data_offsets of 'a' must be two");
  }
  expect_header_refused(entry("a", "U8", "[1,1,1,1,1,1,1,1,1]", "[0,1]"), 1, "than 8 dimensions");
  expect_header_refused(entry("a", "U8", "[4294967296,4294967296]", "[0,0]"), 0, "too many");
  expect_header_refused(entry("a", "U8", "[9223372036854775808]", "[0,0]"), 0, "too many");
}

TEST_F(Safetensors, RefusesDataThatIsNotTiledExactly) {
  const std::string first = entry("a", "U8", "[2]", "[0,2]") + ",";
  expect_header_refused(entry("a", "F32", "[2]", "[0,4]"), 4, "takes 8 bytes");
  expect_header_refused(entry("a", "U8", "[2]", "[18446744073709551615,1]"), 1, "takes 2 bytes");
  expect_header_refused(first + entry("b", "U8", "[1]", "[3,4]"), 4, "leaving a gap");
  expect_header_refused(first + entry("b", "U8", "[2]", "[1,3]"), 3, "overlapping");
  expect_header_refused(entry("a", "U8", "[2]", "[0,2]"), 3, "trailing bytes");
  // A petabyte, which must be refused before it is allocated.
  expect_header_refused(entry("a", "U8", "[1000000000000000]", "[0,1000000000000000]"), 8,
                        "truncated");
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  const std::string whole = contents(pytorch_file);
  for (std::size_t length = 0; length < whole.size(); ++length) {
    ASSERT_THROW(load_bytes(whole.substr(0, length)), IoError) << length;
  }
}

TEST_F(Safetensors, DamageGivesOnlyIoErrors) {
  const std::string whole = contents(pytorch_file);
  const std::string alphabet = "0123456789{}[]\",:-e\\ \xff";
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string damaged = whole;
    damaged[random() % whole.size()] = alphabet[random() % alphabet.size()];
    try {
      load_bytes(damaged);
    } catch (const IoError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST_F(Safetensors, RefusesPathsThatAreNoFiles) {
  const auto io_error = [](const char* cause) { return ThrowsMessage<IoError>(HasSubstr(cause)); };
  EXPECT_THAT([&] { load_safetensors(path); }, io_error("No such file"));
  EXPECT_THAT([&] { load_safetensors(folder); }, io_error("is a directory"));
  EXPECT_THAT([&] { save_safetensors(small, folder); }, io_error("is a directory"));
  EXPECT_THAT([&] { save_safetensors(small, ""); }, io_error("path is empty"));
  EXPECT_THAT([&] { save_safetensors(small, path / "x"); }, io_error("No such file"));
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_THAT([&] { load_safetensors(path); }, io_error("not a regular file"));
  EXPECT_THAT([&] { save_safetensors(small, path); }, io_error("not a regular file"));
}

TEST_F(Safetensors, RefusesToSaveWhatTheFormatCannotHold) {
  const auto expect_refusal = [&](const NamedTensors& tensors, const char* cause) {
    EXPECT_THAT([&] { save_safetensors(tensors, path); },
                ThrowsMessage<ArgumentError>(HasSubstr(cause)));
  };
  const Tensor one = Tensor::ones({1});
  expect_refusal({{"a", one}, {"a", one}}, "two tensors are named 'a'");
  expect_refusal({{"__metadata__", one}}, "reserves");
  expect_refusal({{"a", Tensor()}}, "'a' is undefined");
  expect_refusal({{"a", Tensor::empty({1}, DType::complex128)}}, "complex128");
  expect_refusal({{"\xff", one}}, "UTF-8");
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Safetensors, AFailedWriteKeepsThePreviousFile) {
  save_safetensors(small, path);
  const std::string before = contents(path);

  // A limit on file sizes stands in for a full disk.
  rlimit original{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &original), 0);
  const rlimit tight{1000, original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  const auto save_large = [&] { save_safetensors({{"w", Tensor::ones({1000})}}, path); };
  EXPECT_THAT(save_large, ThrowsMessage<IoError>(HasSubstr("cannot write it: File too large")));
  setrlimit(RLIMIT_FSIZE, &original);
  std::signal(SIGXFSZ, handler);

  EXPECT_EQ(contents(path), before);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Safetensors, ReplacingKeepsLinksAndPermissions) {
  save_safetensors({}, path);
  const fs::perms mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  fs::permissions(path, mode);
  fs::create_symlink(path, folder / "latest");
  save_safetensors(small, folder / "latest");

  EXPECT_TRUE(fs::is_symlink(folder / "latest"));
  EXPECT_EQ(fs::status(path).permissions(), mode);
  EXPECT_THAT(load_safetensors(path).at(0).tensor.to_vector<float>(), ElementsAre(1, 2));
}

}  // namespace
}  // namespace cohort
