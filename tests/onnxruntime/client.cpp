// A program that uses onnxruntime's own C++ wrapper, and prints a line "LABEL: RESULT" for all that it tries.
// test_onnxruntime_library.py writes its models, runs it under both runtimes, and compares the lines.
// With the argument "cuda" or "hip", its sessions ask for that GPU.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <sstream>
#include <thread>

using Floats = std::vector<float>;
using Shape = std::vector<int64_t>;
using Names = std::vector<const char *>;
using Values = std::vector<Ort::Value>;
using Out = std::ostream;

static std::string gpu;
static Ort::Env *env;
static Ort::AllocatorWithDefaultOptions allocator;
static const OrtApi &api = Ort::GetApi();

static void show(const std::string &label, const std::function<void(Out &)> &work) {
    std::ostringstream out;
    try {
        work(out);
    } catch (const Ort::Exception &error) {
        out << "error " << error.GetOrtErrorCode();
        std::cerr << label << ": " << error.what() << "\n";
    }
    std::cout << label << ": " << out.str() << std::endl;
}

static Out &operator<<(Out &out, const Ort::Value &value);

template <class T> Out &operator<<(Out &out, const std::vector<T> &items) {
    for (const T &item : items)
        out << item << ",";
    return out << " ";
}

static Out &operator<<(Out &out, const Ort::TypeInfo &type) {
    out << "kind " << type.GetONNXType() << " ";
    if (type.GetONNXType() == ONNX_TYPE_SEQUENCE)
        return out << type.GetSequenceTypeInfo().GetSequenceElementType();
    if (type.GetONNXType() == ONNX_TYPE_OPTIONAL)
        return out << type.GetOptionalTypeInfo().GetOptionalElementType();
    if (type.GetONNXType() == ONNX_TYPE_MAP)
        return out << type.GetMapTypeInfo().GetMapKeyType() << " " << type.GetMapTypeInfo().GetMapValueType();
    auto tensor = type.GetTensorTypeAndShapeInfo();
    return out << tensor.GetElementType() << " " << tensor.GetShape() << tensor.GetSymbolicDimensions();
}

template <class T> std::vector<T> elements(const Ort::Value &value) {
    return {value.GetTensorData<T>(), value.GetTensorData<T>() + value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

static Out &operator<<(Out &out, const Ort::Value &value) {
    if (!value.HasValue())
        return out << "nothing";
    if (!value.IsTensor()) {
        for (size_t i = 0; i < value.GetCount(); i++)
            out << "(" << value.GetValue(int(i), allocator) << ")";
        return out;
    }
    auto type = value.GetTensorTypeAndShapeInfo();
    out << type.GetShape();
    for (size_t i = 0; type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING && i < type.GetElementCount(); i++)
        out << "'" << value.GetStringTensorElement(i) << "'";
    if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64)
        out << elements<int64_t>(value);
    return type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT ? out << elements<float>(value) : out;
}

template <class T = float> Ort::Value tensor(Shape shape, std::vector<T> items = {}) {
    Ort::Value value = Ort::Value::CreateTensor<T>(allocator, shape.data(), shape.size());
    items.resize(value.GetTensorTypeAndShapeInfo().GetElementCount());
    std::copy(items.begin(), items.end(), value.GetTensorMutableData<T>());
    return value;
}

static Ort::Value strings(Names items) {
    int64_t count = int64_t(items.size());
    Ort::Value value = Ort::Value::CreateTensor(allocator, &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
    value.FillStringTensor(items.data(), items.size());
    return value;
}

template <class... T> Values list(T... items) {
    Values values;
    (values.push_back(std::move(items)), ...);
    return values;
}

static Ort::MemoryInfo host() { return Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault); }

static Ort::MemoryInfo device() {
    return gpu.empty() ? host() : Ort::MemoryInfo("Cuda", OrtDeviceAllocator, 0, OrtMemTypeDefault);
}

static Ort::SessionOptions options() {
    Ort::SessionOptions made;
    made.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL).SetLogSeverityLevel(4).DisableCpuMemArena();
    if (gpu == "cuda") {
        Ort::CUDAProviderOptions cuda;
        cuda.Update({{"device_id", "0"}, {"arena_extend_strategy", "kSameAsRequested"}});
        made.AppendExecutionProvider_CUDA_V2(*cuda);
    } else if (gpu == "hip")
        made.AppendExecutionProvider_ROCM(OrtROCMProviderOptions{});
    return made;
}

static Ort::Session load(const std::string &name, const Ort::SessionOptions &given = options()) {
    return Ort::Session(*env, (name + ".onnx").c_str(), given);
}

static std::string contents(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

static Values run(Ort::Session &session, Names names, const Values &inputs, Names outputs = {"y"},
                  const Ort::RunOptions &how = Ort::RunOptions{nullptr}) {
    return session.Run(how, names.data(), inputs.data(), names.size(), outputs.data(), outputs.size());
}

static Values run_once(const std::string &name, Ort::Value x, const Ort::SessionOptions &given = options()) {
    Ort::Session session = load(name, given);
    return run(session, {"x"}, list(std::move(x)));
}

static Ort::Value row() { return tensor({1, 3}, {1, 2, 3}); }

static void descriptions() {
    for (const char *name : {"affine", "words", "sequence", "map", "zip", "optional", "scalar"})
        show(std::string("ports of ") + name, [&](Out &out) {
            Ort::Session session = load(name);
            out << session.GetInputNames() << session.GetOutputNames();
            out << session.GetInputTypeInfo(0) << session.GetOutputTypeInfo(0);
            for (size_t i = 0; i < session.GetOverridableInitializerCount(); i++)
                out << session.GetOverridableInitializerNameAllocated(i, allocator).get()
                    << session.GetOverridableInitializerTypeInfo(i);
        });
    show("metadata", [](Out &out) {
        Ort::ModelMetadata data = load("affine").GetModelMetadata();
        out << data.GetProducerNameAllocated(allocator).get() << data.GetGraphNameAllocated(allocator).get()
            << data.GetDomainAllocated(allocator).get() << data.GetDescriptionAllocated(allocator).get()
            << data.GetGraphDescriptionAllocated(allocator).get() << data.GetVersion()
            << !data.LookupCustomMetadataMapAllocated("absent", allocator);
        for (auto &key : data.GetCustomMetadataMapKeysAllocated(allocator))
            out << key.get() << "=" << data.LookupCustomMetadataMapAllocated(key.get(), allocator).get();
    });
    show("no metadata", [](Out &out) {
        Ort::ModelMetadata data = load("words").GetModelMetadata();
        out << data.GetVersion() << " " << data.GetCustomMetadataMapKeysAllocated(allocator).size();
    });
    show("own type", [](Out &out) {
        std::vector<std::string> names{"n", ""};
        Ort::TensorTypeAndShapeInfo type(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, {-1, 4}, &names);
        out << type.GetElementType() << type.GetShape() << type.GetSymbolicDimensions();
    });
    show("memory", [](Out &out) {
        Ort::Value made = row();
        auto info = made.GetTensorMemoryInfo();
        out << info.GetAllocatorName() << info.GetAllocatorType() << info.GetDeviceId() << info.GetDeviceType()
            << info.GetMemoryType() << (host() == host()) << (host() == info) << made.GetTensorSizeInBytes();
        Ort::MemoryInfo cuda("Cuda", OrtDeviceAllocator, 1, OrtMemTypeDefault);
        out << cuda.GetDeviceType() << cuda.GetDeviceId() << cuda.GetVendorId() << (cuda == host());
    });
    show("providers", [](Out &out) {
        auto first = env->GetEpDevices().at(0);
        out << Ort::GetAvailableProviders().back() << first.EpName() << first.Device().Type();
    });
    show("entries", [](Out &out) {
        Ort::SessionOptions clone = options().AddConfigEntry("a", "1").AddConfigEntry("a", "2").Clone();
        Ort::RunOptions how;
        out << clone.GetConfigEntry("a") << clone.HasConfigEntry("b") << how.GetRunLogSeverityLevel();
        how.SetRunTag("tag").SetRunLogVerbosityLevel(3).AddConfigEntry("k", "v");
        out << how.GetRunTag() << how.GetRunLogVerbosityLevel() << how.GetConfigEntry("k");
        Ort::KeyValuePairs pairs({{"a", "1"}, {"b", "2"}});
        pairs.Remove("a");
        out << pairs.GetKeyValuePairs().size() << pairs.GetValue("b");
    });
}

static void loading() {
    show("from a file", [](Out &out) { out << run_once("affine", row()); });
    show("from bytes", [](Out &out) {
        std::string bytes = contents("affine.onnx");
        Ort::Session session(*env, bytes.data(), bytes.size(), options());
        bytes.assign(bytes.size(), 0);
        out << run(session, {"x"}, list(row()));
    });
    show("external data", [](Out &out) { out << run_once("external", row()); });
    show("external data in memory", [](Out &out) {
        std::string bytes = contents("external.onnx");
        Floats weights{1, 0, 0, 1, 0, 0};
        Ort::SessionOptions given = options();
        given.AddExternalInitializersFromFilesInMemory({"external.data"}, {(char *)weights.data()}, {24});
        Ort::Session session(*env, bytes.data(), bytes.size(), given);
        out << run(session, {"x"}, list(row()));
    });
    for (const char *name : {"w", "absent"}) {
        Floats weights{0, 1, 1, 0, 0, 0};
        Shape shape{3, 2};
        Values given = list(Ort::Value::CreateTensor(host(), weights.data(), 6, shape.data(), 2));
        show(std::string("initializer ") + name,
             [&](Out &out) { out << run_once("affine", row(), options().AddInitializer(name, given[0]).Clone()); });
        show(std::string("external initializer ") + name, [&](Out &out) {
            out << run_once("external", row(), options().AddExternalInitializers({name}, given).Clone());
        });
    }
    show("external initializer without its file", [](Out &out) {
        std::string bytes = contents("external.onnx");
        Floats weights{0, 1, 1, 0, 0, 0};
        Shape shape{3, 2};
        Values given = list(Ort::Value::CreateTensor(host(), weights.data(), 6, shape.data(), 2));
        Ort::Session session(*env, bytes.data(), bytes.size(), options().AddExternalInitializers({"w"}, given).Clone());
        out << run(session, {"x"}, list(row()));
    });
    show("fixed dimension", [](Out &out) {
        Ort::Session session = load("affine", options().AddFreeDimensionOverrideByName("N", 1).Clone());
        out << session.GetInputTypeInfo(0) << run(session, {"x"}, list(row()));
        run(session, {"x"}, list(tensor({2, 3})));
    });
    show("saved", [](Out &out) {
        load("affine", options().SetOptimizedModelFilePath("saved.onnx").Clone());
        out << run_once("saved", row());
    });
    show("profile", [](Out &out) {
        Ort::Session session = load("affine", options().EnableProfiling("profile").Clone());
        run(session, {"x"}, list(row()));
        std::string trace = contents(session.EndProfilingAllocated(allocator).get());
        out << (trace.find("model_run") != trace.npos) << (session.GetProfilingStartTimeNs() > 0);
    });
    show("shared weights", [](Out &out) {
        Ort::PrepackedWeightsContainer container;
        Ort::Session session(*env, "affine.onnx", options(), container);
        out << run(session, {"x"}, list(row()));
    });
    for (const char *name : {"absent", "garbage"})
        show(std::string("load ") + name, [&](Out &) { load(name); });
    for (const char *name :
         {"too_many", "too_few", "undefined", "no_output", "twice", "cycle", "unknown", "unknown_ml", "custom"})
        show(std::string("wrong graph ") + name, [&](Out &) { load(name); });
    show("load no bytes", [](Out &) { Ort::Session(*env, "", 0, options()); });
    show("load cancelled", [](Out &) { load("affine", options().SetLoadCancellationFlag(true).Clone()); });
}

static void values() {
    show("strings", [](Out &out) {
        Ort::Value x = strings({"caf\xc3\xa9", "", "c"});
        x.FillStringTensorElement("b", 1);
        std::copy_n("xyz", 3, x.GetResizedStringTensorElementBuffer(2, 3));
        Values y = run_once("words", std::move(x));
        std::string joined(y[0].GetStringTensorDataLength(), 0);
        std::vector<size_t> offsets(6);
        y[0].GetStringTensorContent(joined.data(), joined.size(), offsets.data(), offsets.size());
        y[0].FillStringTensorElement("changed", 0);
        out << y << joined << offsets;
    });
    show("sequence", [](Out &out) {
        Values y = run_once("sequence", Ort::Value::CreateSequence(list(tensor({1}, {5}), tensor({2}, {6, 7}))));
        out << y << y[0].GetTypeInfo();
    });
    show("map", [](Out &out) {
        Ort::Value map = Ort::Value::CreateMap(strings({"c", "a"}), tensor({2}, {3, 1}));
        out << map << map.GetTypeInfo();
        out << run_once("map", std::move(map));
    });
    show("zip", [](Out &out) {
        Values y = run_once("zip", tensor({2, 3}, {1, 2, 3, 4, 5, 6}));
        out << y << y[0].GetTypeInfo();
    });
    show("optional", [](Out &out) {
        Ort::Session session = load("optional");
        out << run(session, {"x"}, list(tensor({1}, {1}))) << run(session, {}, {})
            << run(session, {"x"}, list(tensor({1})));
    });
    show("scalar", [](Out &out) { out << elements<float>(run_once("scalar", tensor({1}, {4}))[0]); });
    show("empty", [](Out &out) { out << run_once("affine", tensor({0, 3})); });
    show("element", [](Out &out) { out << tensor({2, 2}, {1, 2, 3, 4}).At<float>({1, 0}); });
    show("own allocator", [](Out &out) {
        static int live;
        static Ort::MemoryInfo info = host();
        OrtAllocator own{1, [](OrtAllocator *, size_t size) { return live++, malloc(size); },
                         [](OrtAllocator *, void *memory) { live--, free(memory); },
                         [](const OrtAllocator *) -> const OrtMemoryInfo * { return info; }};
        int64_t size = 2;
        {
            Values both = list(
                Ort::Value::CreateTensor<float>(&own, &size, 1),
                Ort::Value::CreateTensor(&own, own.Alloc(&own, 8), 8, &size, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT));
            out << live;
        }
        out << live;
    });
    show("outputs are their own", [](Out &out) {
        Ort::Session session = load("passing");
        Values x = run(session, {"x"}, list(tensor({2}, {1, 2})), {"doubled"});
        Values y = run(session, {"x"}, x, {"y", "doubled", "again"});
        y[0].At<float>({0}) = y[1].At<float>({0}) = 9;
        out << x << y;
    });
}

static void runs() {
    Ort::Session session = load("affine");
    show("default replaced", [&](Out &out) {
        out << run(session, {"b", "x"}, list(tensor({2}), row())) << run(session, {"x"}, list(row()));
    });
    show("into the caller's", [&](Out &out) {
        Ort::Value x = row(), y = tensor({1, 2}), text = strings({"", ""}), word = strings({"a"});
        const char *in = "x", *name = "y";
        session.Run({}, &in, &x, 1, &name, &y, 1);
        load("words").Run({}, &in, &word, 1, &name, &text, 1);
        out << y << text;
    });
    show("threads", [&](Out &out) {
        std::vector<std::future<float>> sums;
        for (int t = 1; t <= 4; t++)
            sums.push_back(std::async(std::launch::async, [&, t] {
                float sum = 0;
                for (int i = 0; i < 20; i++)
                    sum += run(session, {"x"}, list(tensor({t, 3}, {float(t + i)})))[0].At<float>({0, 1});
                return sum;
            }));
        for (auto &sum : sums)
            out << sum.get() << " ";
    });
    for (const char *in : {"x", "absent"})
        show(std::string("asynchronous ") + in, [&](Out &out) {
            Ort::Value x = row(), y{nullptr};
            Ort::RunOptions how;
            const char *name = "y";
            std::promise<int> done;
            auto finish = [](void *promise, OrtValue **, size_t count, OrtStatus *status) {
                static_cast<std::promise<int> *>(promise)->set_value(status ? -Ort::Status(status).GetErrorCode()
                                                                            : count);
            };
            Ort::Session own = load("affine");
            own.RunAsync(how, &in, &x, 1, &name, &y, 1, finish, &done);
            out << done.get_future().get();
            if (y)
                out << y;
        });
    show("terminated", [&](Out &out) {
        Ort::RunOptions how;
        out << run(session, {"x"}, list(row()), {"y"}, how.SetTerminate().UnsetTerminate());
        run(session, {"x"}, list(row()), {"y"}, how.SetTerminate());
    });
    show("terminated meanwhile", [&](Out &) {
        Ort::Session endless = load("endless");
        Ort::RunOptions how;
        auto stopper = std::async(std::launch::async, [&] {
            std::this_thread::sleep_for(std::chrono::milliseconds(200));
            how.SetTerminate();
        });
        run(endless, {"x"}, list(tensor({1})), {"y"}, how);
    });
}

// The negation of a tensor, at `place`: the way between the host and the device that every release has.
static Ort::Value negated(const Ort::Value &value, const Ort::MemoryInfo &place) {
    Ort::Session session = load("negate");
    Ort::IoBinding binding(session);
    binding.BindInput("x", value);
    binding.BindOutput("y", place);
    session.Run({}, binding);
    return std::move(binding.GetOutputValues()[0]);
}

static void bindings() {
    show("binding", [](Out &out) {
        Ort::Session session = load("affine");
        Ort::IoBinding binding(session);
        binding.BindInput("x", row());
        binding.BindOutput("y", device());
        out << binding.GetOutputNames() << binding.GetOutputValues();
        session.Run({}, binding);
        binding.SynchronizeOutputs();
        Values first = binding.GetOutputValues();
        out << (first[0].GetTensorMemoryInfo().GetDeviceType() == device().GetDeviceType())
            << negated(first[0], host());
        Ort::Value own = tensor({2, 2});
        binding.BindInput("x", tensor({2, 3}, {1, 0, 0, 0, 1, 0}));
        binding.BindOutput("y", own);
        session.Run({}, binding);
        out << own << negated(first[0], host());
        binding.ClearBoundOutputs();
        out << binding.GetOutputNames().size();
        session.Run({}, binding);
    });
    show("the device's allocator", [](Out &out) {
        Ort::Session session = load("affine");
        Ort::Allocator own(session, device());
        Shape shape{1, 2};
        Ort::Value y = Ort::Value::CreateTensor<float>(own, shape.data(), 2);
        Ort::IoBinding binding(session);
        binding.BindInput("x", row());
        binding.BindOutput("y", y);
        session.Run({}, binding);
        out << negated(y, host());
    });
    show("past bound to present", [](Out &out) {
        Ort::Session session = load("cache");
        Ort::Value cache = negated(tensor({4, 2}, Floats(8, -1)), device()), sum = tensor({1, 2});
        Ort::IoBinding binding(session);
        binding.BindInput("past", cache);
        binding.BindOutput("present", cache);
        binding.BindOutput("sum", sum);
        for (int64_t at = 0; at < 3; at++) {
            binding.BindInput("x", tensor({1, 2}, {float(at), 5}));
            binding.BindInput("at", tensor<int64_t>({1, 2}, {at, at}));
            session.Run({}, binding);
            out << sum;
        }
        out << negated(cache, host());
    });
}

static void wrong_calls() {
    Ort::Session session = load("affine");
    const char *x = "x", *y = "y";
    float data[4] = {};
    Shape two{2}, negative{-2};
    Ort::Value sequence = Ort::Value::CreateSequence(list(row())), words = strings({"ab", "c"});
    char buffer[8];
    size_t offsets[2];
    const std::pair<const char *, std::function<void()>> calls[] = {
        {"input name",
         [&] {
             run(session, {"x", "z"}, list(row(), row()));
         }},
        {"output name", [&] { run(session, {"x"}, list(row()), {"z"}); }},
        {"no outputs", [&] { run(session, {"x"}, list(row()), {}); }},
        {"missing input", [&] { run(session, {}, {}); }},
        {"null input", [&] { run(session, {"x"}, list(Ort::Value{nullptr})); }},
        {"type",
         [&] {
             run(session, {"x"}, list(tensor<int64_t>({1, 3})));
         }},
        {"rank", [&] { run(session, {"x"}, list(tensor({3}))); }},
        {"size",
         [&] {
             run(session, {"x"}, list(tensor({1, 4})));
         }},
        {"kind", [&] { run(session, {"x"}, list(Ort::Value::CreateSequence(list(row())))); }},
        {"output size",
         [&] {
             session.Run({}, &x, list(row()).data(), 1, &y, list(tensor({1, 5})).data(), 1);
         }},
        {"output type",
         [&] {
             session.Run({}, &x, list(row()).data(), 1, &y, list(tensor<int>({1, 2})).data(), 1);
         }},
        {"index in the data", [&] { run_once("lookup", tensor<int64_t>({1}, {7})); }},
        {"name's index", [&] { session.GetInputNameAllocated(1, allocator); }},
        {"type's index", [&] { session.GetOutputTypeInfo(1); }},
        {"count of an open shape", [&] { session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetElementCount(); }},
        {"short buffer", [&] { Ort::Value::CreateTensor(host(), data, 1, two.data(), 1); }},
        {"negative size", [&] { Ort::Value::CreateTensor(host(), data, 4, negative.data(), 1); }},
        {"negative allocation", [&] { tensor(negative); }},
        {"element type", [&] { Ort::Value::CreateTensor(allocator, two.data(), 1, ONNXTensorElementDataType(0)); }},
        {"position",
         [&] {
             row().At<float>({0, 3});
         }},
        {"position's rank", [&] { row().At<float>({0}); }},
        {"shape of a sequence", [&] { sequence.GetTensorTypeAndShapeInfo(); }},
        {"data of a sequence", [&] { sequence.GetTensorMutableRawData(); }},
        {"item of a tensor", [&] { row().GetValue(0, allocator); }},
        {"count of a tensor", [&] { row().GetCount(); }},
        {"item's index", [&] { sequence.GetValue(1, allocator); }},
        {"empty sequence", [&] { Ort::Value::CreateSequence({}); }},
        {"mixed sequence", [&] { Ort::Value::CreateSequence(list(row(), tensor<int>({1}))); }},
        {"uneven map", [&] { Ort::Value::CreateMap(words, tensor({3})); }},
        {"map's keys", [&] { Ort::Value::CreateMap(tensor({1}), tensor({1})); }},
        {"strings of numbers", [&] { row().GetStringTensorDataLength(); }},
        {"too few strings", [&] { words.FillStringTensor(&x, 1); }},
        {"string's index", [&] { words.FillStringTensorElement("", 2); }},
        {"string's length", [&] { words.GetStringTensorElementLength(2); }},
        {"short text", [&] { words.GetStringTensorContent(buffer, 2, offsets, 2); }},
        {"few offsets", [&] { words.GetStringTensorContent(buffer, 8, offsets, 1); }},
        {"short element", [&] { words.GetStringTensorElement(1, 0, buffer); }},
        {"size of strings", [&] { words.GetTensorSizeInBytes(); }},
        {"bound input", [&] { Ort::IoBinding(session).BindInput("z", row()); }},
        {"memory's name", [&] { Ort::MemoryInfo("Abacus", OrtDeviceAllocator, 0, OrtMemTypeDefault); }},
        {"provider's name", [&] { options().AppendExecutionProvider("Abacus"); }},
        {"GPU's number",
         [&] {
             OrtCUDAProviderOptions o;
             o.device_id = 63;
             options().AppendExecutionProvider_CUDA(o);
         }},
        {"empty key", [&] { options().AddConfigEntry("", "1"); }},
        {"absent entry", [&] { options().GetConfigEntry("absent"); }},
        {"level", [&] { options().SetGraphOptimizationLevel(GraphOptimizationLevel(7)); }},
    };
    for (auto &call : calls)
        show(std::string("wrong ") + call.first, [&](Out &) { call.second(); });
    show("after wrong calls", [&](Out &out) { out << run(session, {"x"}, list(row())); });
}

int main(int count, char **arguments) {
    gpu = count > 1 ? arguments[1] : "";
    Ort::Env own(ORT_LOGGING_LEVEL_FATAL);
    own.DisableTelemetryEvents();
    env = &own;
    std::cerr << api.GetBuildInfoString() << "\n";
    for (auto part : {descriptions, loading, values, runs, bindings, wrong_calls})
        part();
}
