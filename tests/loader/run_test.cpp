#include "aot/tools/run/run.h"

#include <doctest/doctest.h>

#include <protozero/pbf_writer.hpp>

#include "aot/io/dtype_codes.h"
#include "aot/io/tensor_file.h"
#include "tests/loader/sample.h"

namespace ingot::sample {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string pack_nibbles(std::string elements) {
  elements.resize(round_up(std::ssize(elements), 2));
  for (size_t i = 0; i < elements.size(); i += 2) {
    elements[i / 2] = static_cast<char>((elements[i] & 0xf) | (elements[i + 1] & 0xf) << 4);
  }
  return elements.substr(0, elements.size() / 2);
}

std::string encode_tensor(const Tensor& tensor) {
  enum Field : uint8_t { dims = 1, data_type = 2, raw_data = 9 };
  const Tensor dense = tensor.dense();
  const std::string raw(reinterpret_cast<const char*>(dense.data), dense.byte_size());
  std::string bytes;
  protozero::pbf_writer message(bytes);
  for (const int64_t extent : dense.shape) message.add_int64(dims, extent);
  message.add_int32(data_type, dtype_code(dense.dtype));
  message.add_bytes(raw_data, bits(dense.dtype) == 4 ? pack_nibbles(raw) : raw);
  return bytes;
}

/// A path that ends in .pb gets a TensorProto, and any other a .npy file.
void write_tensor(const std::string& path, const Tensor& tensor) {
  OutputFile file(path);
  if (path.ends_with(".pb")) {
    file.append(encode_tensor(tensor));
  } else {
    write_npy(file, tensor);
  }
  file.commit();
}

Tensor read(const std::string& contents) {
  const Folder folder;
  write_file(folder / "tensor", contents);
  return read_tensor(folder / "tensor");
}

TEST_CASE("tensors survive both file formats") {
  const Folder folder;
  for (const DType dtype : {DType::boolean, DType::i8, DType::u16, DType::i64, DType::f16,
                            DType::bf16, DType::f64, DType::i4, DType::f8e5m2}) {
    for (const Dims& shape : {Dims{}, Dims{3}, Dims{2, 0}, Dims{1, 2, 3}}) {
      TensorBuffer buffer(dtype, shape);
      for (int64_t i = 0; i < buffer.tensor().byte_size(); ++i)
        buffer.data()[i] = std::byte(i % 3 == 0);
      for (const char* name : {"t.npy", "t.pb"}) {
        write_tensor(folder / name, buffer.tensor());
        const Tensor back = read_tensor(folder / name, dtype);
        CHECK(back.dtype == dtype);
        CHECK(back.shape == shape);
        CHECK(std::equal(back.data, back.data + back.byte_size(), buffer.data()));
      }
    }
  }
}

TEST_CASE("NumPy's column-major and big-endian files, and ONNX's lists of values, are read") {
  CHECK(read(npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }", "\1\4\2\5\3\6"))
            .to_integers() == Numbers{1, 2, 3, 4, 5, 6});
  CHECK(read(npy("{'descr': '>i2', 'fortran_order': False, 'shape': (2,), }", "\1\2\xff\xfe"))
            .to_integers() == Numbers{258, -2});
  CHECK(read("\x08\2\x10\1\x22\x08\0\0\x80\x3f\0\0\0\xc0"s).to_doubles() == std::vector{1.0, -2.0});
  CHECK(read("\x08\2\x10\7\x38\5\x38\x81\1"s).to_integers() == Numbers{5, 129});
}

TEST_CASE("a bad tensor file is named with its cause") {
  const auto problem = [](const std::string& contents) {
    return error_of([&] { read(contents); });
  };
  const auto header = [](const std::string& type, const std::string& shape) {
    return "{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + "}";
  };
  CHECK_MENTIONS(problem(npy(header("<f4", "(2,)"), "1234")), "truncated: it holds 4 bytes");
  CHECK_MENTIONS(problem(npy(header("<c8", "(1,)"), "12345678")), "'<c8' is not supported");
  CHECK_MENTIONS(problem(npy(header("<f4", "(4294967296, 4294967296)"), "")), "impossible");
  CHECK_MENTIONS(problem("just some text"), "neither a .npy file nor");
  const std::string whole = npy(header("<f4", "(1,)"), "1234");
  for (size_t size = 0; size < whole.size(); ++size)
    CHECK(problem(whole.substr(0, size)) != "no error");
}

TEST_CASE("run takes inputs by name, steps, and writes outputs in order") {
  const Folder folder;
  write_bundle(program({"cpu"}), folder / "model.bundle");
  write_tensor(folder / "x=.npy", tensor({1, 2, 3}));
  write_tensor(folder / "y.pb", tensor({4, 5, 6}));
  RunOptions options{.bundle = folder / "model.bundle",
                     .inputs = {"y=1/é=" + folder / "y.pb"},
                     .output_folder = folder / "new/out",
                     .steps = 2};
  CHECK_MENTIONS(error_of([&] { run_bundle(options); }), "'x' up to i32[100]");
  {
    Session session(options.bundle);
    PreparedCall seeded = prepare_call(session, options, true);
    CHECK(seeded.outputs()[0].shape == Dims{3});
  }
  options.inputs.push_back("z=" + folder / "x=.npy");
  CHECK_MENTIONS(error_of([&] { run_bundle(options); }), "no input 'z'");
  options.inputs.back()[0] = 'x';
  run_bundle(options);
  Oracle oracle;
  oracle.call({1, 2, 3}, {4, 5, 6});
  CHECK(read_tensor(folder / "new/out/output_1.npy").to_integers() ==
        oracle.call({1, 2, 3}, {4, 5, 6})[1]);
}

}  // namespace
}  // namespace ingot::sample
