#include "tests/loader/sample.h"

#include <dlfcn.h>
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <numeric>

#include "emitters/emit.h"
#include "emitters/host.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "tests/skip.h"

namespace ingot::sample {
namespace {

using Kind = instruction::Builtin::Kind;
constexpr Type i32{DType::i32};
enum { add, accumulate, accumulate_trips, set_counter, count_down };

Index length() { return Index(Variable{Variable::Kind::symbol, 0, 1, capacity}); }
Value integer(Builder& b, int value) { return b.literal(Scalar::of_integer(DType::i32, value)); }

using Element = std::function<Value(Builder&, const Values& loaded)>;

/// Stores into its first parameter. Each element is a tile, or a thread. The last parameter is
/// dims.
Kernel elementwise(const Target& target, const std::string& name, int buffers, const Element& f) {
  Builder b(DType::i32);
  Values pointers;
  for (int i = 0; i < buffers; ++i) pointers.push_back(b.parameter());
  const Index n = b.bind(b.load(i32, b.parameter()), 0, capacity);
  const auto body = [&](const Index& i) {
    b.when(b.holds(Indices{n - 1 - i}), [&] {
      Values loaded;
      for (const Value pointer : pointers) loaded.push_back(b.load(i32, b.advance(pointer, i * 4)));
      b.store(b.advance(pointers[0], i * 4), f(b, loaded));
    });
  };
  if (target.is_gpu()) {
    b.kernel().grid = {4, 1, 1};
    b.kernel().block = {32, 1, 1};
    if (target.gpu.dependent_launch) {
      b.kernel().overlaps = true;
      b.emit(instruction::AwaitPredecessors{});
    }
    body(b.bind(b.builtin(Kind::block), 0, 3) * 32 + b.bind(b.builtin(Kind::thread), 0, 31));
  } else {
    b.kernel().tiles = capacity;
    b.loop(b.bind(b.builtin(Kind::tile_begin), 0, capacity),
           b.bind(b.builtin(Kind::tile_end), 0, capacity), body);
  }
  b.kernel().name = name;
  return b.finish();
}

Kernel counter_kernel(const std::string& name, bool starts) {
  Builder b(DType::i32);
  const Value counter = b.parameter();
  const auto lower = [&] {
    return b.compute(Op::max,
                     {b.compute(Op::add, {b.load(i32, counter), integer(b, -1)}), integer(b, 0)});
  };
  b.store(counter, starts ? integer(b, 4) : lower());
  b.kernel().name = name;
  return b.finish();
}

std::vector<Kernel> kernels(const Target& target) {
  const auto plus = [](Builder& b, Value x, Value y) { return b.compute(Op::add, {x, y}); };
  return {elementwise(target, "k_add", 3,
                      [&](Builder& b, const Values& v) { return plus(b, v[1], v[2]); }),
          elementwise(target, "k_accumulate", 2,
                      [&](Builder& b, const Values& v) { return plus(b, v[0], v[1]); }),
          elementwise(target, "k_accumulate_trips", 2,
                      [&](Builder& b, const Values& v) {
                        b.kernel().counters = 2;
                        const Value tens =
                            b.compute(Op::multiply, {b.builtin(Kind::counter, 0), integer(b, 10)});
                        return plus(b, plus(b, v[0], v[1]),
                                    plus(b, tens, b.builtin(Kind::counter, 1)));
                      }),
          counter_kernel("k_set_counter", true), counter_kernel("k_count_down", false)};
}

Step launch(int kernel, std::vector<Region> arguments, std::vector<int> after = {}) {
  if (kernel < set_counter) arguments.push_back({Space::dims});
  const bool barrier = !after.empty();
  return Launch{kernel, std::move(arguments), std::move(after), barrier, {"node \"one\"\n"}, 100,
                1200};
}

std::vector<Plan> plans() {
  const Region w{Space::constants, 1};
  const Region same_w{Space::constants, 2};
  const Region a{Space::arena, 0, 0};
  const Region b{Space::arena, 0, 512};
  const Region s{Space::state, 0, 256};
  const Region sum{Space::output, 0};
  const Plan main{
      {launch(add, {a, {Space::input, 0}, w}), launch(add, {b, {Space::input, 1}, same_w}),
       launch(add, {sum, a, b}, {0, 1}), Repeat{3, 3}, Repeat{2, 1},
       launch(accumulate_trips, {s, sum}), launch(accumulate, {s, a}), Repeat{0, 1},
       launch(accumulate, {s, a}), launch(add, {{Space::output, 1}, s, w})},
      1024};
  const Plan rows{{launch(add, {sum, w, w})}};
  const Plan countdown{{launch(set_counter, {b}), Repeat{20, 2, b.offset},
                        launch(accumulate, {s, w}), launch(count_down, {b}, {2})},
                       1024};
  return {main, rows, countdown};
}

PackedConstant constant(const Tensor& values) {
  return {values, values.shape, {axes(to_shape(values.shape))}, values.dtype};
}

Numbers weights() {
  Numbers w = ramp(capacity, 0);
  for (int64_t& value : w) value *= 3;
  return w;
}

}  // namespace

Tensor tensor(const Numbers& values) {
  return Tensor::of_integers(DType::i32, {static_cast<int64_t>(values.size())}, values);
}

Numbers ramp(int length, int start) {
  Numbers values(length);
  std::iota(values.begin(), values.end(), start);
  return values;
}

Program program(const std::vector<std::string>& targets) {
  const auto vector = [](const char* name) { return TensorInfo{name, DType::i32, {length()}}; };
  Program result{
      .signatures = {{"main", {vector("x"), vector("y=1/é")}, {vector("sum"), vector("total")}},
                     {"rows", {}, {{"rows", DType::i32, {ceil_div(length(), 3), 3}}}},
                     {"countdown", {}, {}, {0}}},
      .symbols = {{"n", 1, capacity}},
      .states = {{{"s", DType::i32, {capacity}}, 256, tensor(Numbers(capacity, 7))}},
      .state_bytes = 1024,
      .metadata = {{"labels", "cat,dog"}, {"s.scale", "0.5"}, {"s.zero_point", "-3"}},
      .provenance = {{"compiler", "a test"}}};
  for (const std::string& name : targets) {
    const Target target = name == "cpu" ? host_target() : find_target(name);
    Variant variant{target, kernels(target)};
    variant.code = emit(variant.kernels, target);
    const int own = static_cast<int>(target.backend);
    variant.constants = {constant(tensor(ramp(5, own))), constant(tensor(weights())),
                         constant(tensor(weights()))};
    variant.plans = plans();
    result.variants.push_back(variant);
  }
  return result;
}

Program on_two_devices(Program program) {
  program.symbols.push_back({INGOT_DEVICE_DIMENSION, 0, 1});
  program.metadata[INGOT_SHARD_ROWS] = "2";
  for (const Signature& signature : program.signatures) {
    const size_t tensors = signature.inputs.size() + signature.outputs.size();
    program.metadata[INGOT_SHARD_AXES].append(tensors, '-');
  }
  return program;
}

const BundleFile& bundle() {
  static const BundleFile file = make_bundle(program({"cpu", "ptx:sm_90", "opencl"}));
  return file;
}

std::vector<Numbers> Oracle::call(const Numbers& x, const Numbers& y) {
  const Numbers w = weights();
  std::vector<Numbers> outputs(2);
  for (size_t i = 0; i < x.size(); ++i) {
    const int64_t a = x[i] + w[i];
    const int64_t sum = a + y[i] + w[i];
    for (int t = 0; t < 3; ++t) state[i] += (sum + 10 * t) + (sum + 10 * t + 1) + a;
    outputs[0].push_back(sum);
    outputs[1].push_back(state[i] + w[i]);
  }
  return outputs;
}

void check_call(Session& session, Oracle& oracle, int n, ingot_memory memory) {
  const Numbers x = ramp(n, n);
  const Numbers y = ramp(n, -40);
  PreparedCall call(session, {tensor(x), tensor(y)}, 0, memory);
  call.run();
  const std::vector<Tensor> outputs = call.outputs();
  const std::vector<Numbers> expected = oracle.call(x, y);
  CHECK(outputs[0].to_integers() == expected[0]);
  CHECK(outputs[1].to_integers() == expected[1]);
}

void check_backend(const SessionOptions& options) {
  Session session(bundle(), options);
  Oracle oracle;
  for (const int n : {100, 1, 37}) check_call(session, oracle, n);
  check_call(session, oracle, 64, INGOT_DEVICE);
  check_call(session, oracle, 65, INGOT_DEVICE);

  const std::vector<std::byte> saved = session.save_state();
  Oracle at_save = oracle;
  check_call(session, oracle, 100);
  session.restore_state(saved);
  check_call(session, at_save, 100);
  session.reset_state();
  oracle = {};
  check_call(session, oracle, 99);

  session.set_dimension("n", 4);
  const Tensor rows = session.run({}, session.find_entry("rows"))[0];
  CHECK(rows.shape == Dims{2, 3});
  CHECK(rows.at(3).as_integer() == 18);

  // This kernel ignores the flag, which shows that the CPU stops early and a GPU makes every trip.
  session.run({}, session.find_entry("countdown"));
  const int trips = session.model().backend == INGOT_BACKEND_CPU ? 4 : 20;
  for (int i = 0; i < 4; ++i) oracle.state[i] += trips * 3 * i;
  check_call(session, oracle, 100);

  if (options.profile) {
    const auto counters = session.profile();
    CHECK(counters.size() - std::ranges::count(counters, 0) == 10);
  }
}

void check_endless_loop(const std::string& target) {
  Program endless = program({target});
  std::get<Repeat>(endless.variants[0].plans[2].steps[1]).count = INT32_MAX;
  Session session(make_bundle(endless));
  session.set_dimension("n", capacity);
  session.run({}, 2);
  Oracle oracle;
  for (int i = 0; i < capacity; ++i) oracle.state[i] += 4 * 3 * i;
  check_call(session, oracle, capacity);
}

bool has_device(Backend backend) {
  const std::string problem = error_of([&] { Session(bundle(), {.backend = backend}); });
  const bool is_absent = problem.find("is missing") != problem.npos ||
                         problem.find("cuInit failed") != problem.npos ||
                         problem.find("device is installed") != problem.npos ||
                         problem.find("no CUDA device suits") != problem.npos;
  if (is_absent) skip(problem);
  return !is_absent;
}

mock_cuda& fresh_cuda_mock() {
  void* state = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "mock_cuda_state");
  REQUIRE(state != nullptr);
  return *static_cast<mock_cuda*>(state) = {.level = 90};
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& problem) {
    return problem.what();
  }
  return "no error";
}

Folder::Folder() : path_(std::filesystem::temp_directory_path() / "ingot test XXXXXX") {
  REQUIRE(mkdtemp(path_.data()) != nullptr);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> Folder::names() const {
  std::vector<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    found.push_back(entry.path().filename());
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace ingot::sample
