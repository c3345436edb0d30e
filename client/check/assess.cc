#include "client/check/assess.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "base/digest.h"
#include "client/build/source_digest.h"
#include "client/check/trials.h"
#include "worker/jobs/identity.h"
#include "worker/jobs/trial.h"

namespace kiln::client {
namespace {

using Status = RunResult::Status;

std::string BytesOfSet(const Arrays& arrays) {
  Draft<schema::TensorSet> set;
  worker::WriteTensors(ViewsOf(arrays), *set);
  return set.Bytes();
}

Arrays ArraysOfSet(std::string_view bytes) {
  const Parsed<schema::TensorSet> set(bytes);
  Arrays arrays;
  for (const runtime::TensorView& view : worker::ReadTensors(*set))
    arrays[view.name] = {view.type, view.shape, std::string(BytesOf(view))};
  return arrays;
}

// Records an error. It counts as a failure only if the model or its data is at fault. If no machine
// could do the run, the run has neither failed nor passed.
void Note(const Error& error, RunResult& run) {
  const bool could_run =
      error.kind() != ErrorKind::kUnsupported && error.kind() != ErrorKind::kTransient;
  run.status = could_run ? Status::kFailed : Status::kNotRun;
  run.message = error.what();
}

std::string Describe(const OutputCheck& check, const TestCase& test) {
  const std::string where = test.name.empty() ? "" : test.name + ": ";
  if (std::isinf(check.error))
    return Cat(where, "the output '", check.name,
               "' has another shape, other integers, or NaNs, infinities or zeros elsewhere");
  return std::format("{}the output '{}' is off by {:.2g} of its largest value; the limit is {:g}",
                     where, check.name, check.error, check.tolerance);
}

class Assessment {
 public:
  Assessment(const Request& request, const AssessOptions& options, Farm* farm, ModelResult& result)
      : request_(request), options_(options), farm_(farm), result_(result) {}

  void Run() {
    if (result_.error) throw Unsupported("it did not compile");
    if (result_.test.data.empty()) result_.test.data = TestDataBeside(request_.source);
    const runtime::Bundle bundle(result_.bundle, false);
    source_ = Digest::FromBytes(bundle.layout().trailer.source());
    cases_ = TestCasesFor(bundle.description().getProgram(), result_.test, options_.seed);
    if (!options_.check) cases_.resize(1);
    const Parsed<schema::TrialResult> trial(
        Try(TrialOf(cases_, options_.threads, options_.check, options_.bench)));
    result_.check.host = result_.bench.host = AsString(trial->getHost());
    if (options_.bench) {
      result_.bench.milliseconds = MedianOf(ToVector(ToVector(trial->getTimes()).at(0)));
      result_.bench.threads = trial->getThreads();
      result_.bench.status = Status::kPassed;
    }
    if (options_.check) Check(ToVector(trial->getOutputs()));
  }

 private:
  const compiler::ModelFile& model() {
    return model_ ? *model_ : model_.emplace(OpenModel(request_));
  }

  // Throws unless the weights that have been read are those that the bundle was made from.
  void RequireAsCompiled() {
    if (!is_as_compiled_) RequireSource(model(), source_);
    is_as_compiled_ = true;
    model().RequireUnchanged();
  }

  // Runs a trial here or on a worker, as the options say, and returns a serialised TrialResult.
  std::string Try(const std::string& trial) {
    std::string here;
    try {
      if (options_.run_on != RunOn::kWorker) return worker::RunTrialHere({result_.bundle}, trial);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported || options_.run_on == RunOn::kClient) throw;
      here = Cat(error.what(), "; and ");
    }
    try {
      if (farm_ == nullptr) throw Transient("the farm does not answer");
      std::string result;
      model().BlamingChanges(
          [&] { result = RunTrialOnFarm(request_, model(), result_, trial, *farm_); });
      RequireAsCompiled();
      return result;
    } catch (const Error& error) {
      throw Error(error.kind(),
                  (error.kind() == ErrorKind::kUnsupported ? here : "") + error.what());
    }
  }

  void Check(const std::vector<schema::TensorSet::Reader>& outputs) {
    CheckResult& check = result_.check;
    check.status = Status::kPassed;
    double worst = -1;
    for (size_t i = 0; TestCase& test : cases_) {
      const char* against = test.expected.empty() ? "reference" : "test data";
      if (test.expected.empty()) test.expected = Reference(test.inputs);
      const std::vector<runtime::TensorView> actual = worker::ReadTensors(outputs.at(i++));
      std::set<std::string> names;
      for (const OutputCheck& output : CheckOutputs(request_, test.expected, actual)) {
        names.insert(output.name);
        const double share = output.error == 0 ? 0 : output.error / output.tolerance;
        if (share <= worst) continue;
        worst = share;
        check.error = output.error;
        check.tolerance = output.tolerance;
        check.against = against;
        if (output.passed()) continue;
        check.status = Status::kFailed;
        check.message = Describe(output, test);
      }
      Require(names.size() == test.expected.size(), "the run did not give every output");
      if (check.status == Status::kFailed) return;
    }
  }

  // The cache only saves time, so a farm that cannot answer is treated as a miss.
  std::string AskCache(const std::function<void(schema::RegistryRequest::Builder)>& fill) try {
    if (farm_ == nullptr) return "";
    const Farm::Answer answer = farm_->Ask(ToRegistry(fill));
    return answer->isChunk() ? std::string(AsView(answer->getChunk())) : "";
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return "";
  }

  Arrays Reference(const Arrays& inputs) try {
    const Digest key =
        DigestOf(Cat(worker::CompilerIdentity(), result_.source_digest,
                     DigestOf(model().stripped()).Hex(), DigestOf(BytesOfSet(inputs)).Hex()));
    const std::string known =
        AskCache([&](auto request) { request.setRecall(AsData(key.view())); });
    if (!known.empty()) return ArraysOfSet(known);
    Arrays outputs;
    model().BlamingChanges([&] { outputs = ReferenceOutputs(request_, model(), inputs); });
    RequireAsCompiled();
    AskCache([&](schema::RegistryRequest::Builder request) {
      request.initRemember().setKey(AsData(key.view()));
      request.getRemember().setOutputs(AsData(BytesOfSet(outputs)));
    });
    return outputs;
  } catch (const std::exception&) {
    throw Unsupported("the reference evaluator failed: ", CurrentError().what());
  }

  const Request& request_;
  const AssessOptions& options_;
  Farm* farm_;
  ModelResult& result_;
  std::optional<compiler::ModelFile> model_;
  Digest source_;  // That of the model from which the bundle was made.
  bool is_as_compiled_ = false;
  std::vector<TestCase> cases_;
};

}  // namespace

void Assess(const Request& request, const AssessOptions& options, Farm* farm,
            ModelResult& result) try {
  if (result.context && result.bundle.empty())
    throw Unsupported("no one bundle is the whole model");
  Assessment(request, options, farm, result).Run();
} catch (...) {
  const Error error = CurrentError();
  if (options.check) Note(error, result.check);
  if (options.bench && result.bench.status == Status::kNotAsked) Note(error, result.bench);
}

}  // namespace kiln::client
