#include "client/check/assess.h"

#include <set>

#include "base/digest.h"
#include "client/build/open_model.h"
#include "client/check/judge.h"
#include "client/check/trials.h"
#include "client/check/turns.h"
#include "client/check/verdict.h"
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

class Assessment {
 public:
  Assessment(const Request& request, const AssessOptions& options, Farm* farm, ModelResult& result)
      : request_(request), options_(options), farm_(farm), result_(result) {}

  void Run() {
    if (result_.error) throw Unsupported("it did not compile");
    if (result_.test.data.empty() && !request_.variation.changes_weights())
      result_.test.data = TestDataBeside(request_.source);
    const runtime::Bundle bundle(result_.bundle,
                                 {.check_weights = false, .target = result_.target});
    source_ = Digest::FromBytes(bundle.layout().trailer.source());
    cases_ = TestCasesFor(bundle.description().getProgram(), result_.test, options_.seed);
    if (!options_.check) cases_.resize(1);
    std::optional<Judge> judge;
    if (options_.peer.is_wanted) {
      RequireAsCompiled();
      judge.emplace(options_.peer, request_, model(), bundle, options_.threads, result_.peer);
    }
    const bool times_alone = options_.bench && !judge;
    std::optional<Parsed<schema::TrialResult>> trial;
    if (options_.check || times_alone) {
      trial.emplace(
          Try(TrialOf(cases_, options_.threads, options_.check, times_alone, result_.target)));
      result_.check.host = result_.bench.host = AsString((*trial)->getHost());
    }
    if (times_alone) NoteTimes(**trial);
    std::vector<Judge::Outputs> actual;
    if (options_.check) {
      for (const auto set : (*trial)->getOutputs()) actual.push_back(worker::ReadTensors(set));
      Require(actual.size() == cases_.size(), "the run did not give every output");
    }
    const bool is_judged =
        options_.check && judge &&
        judge->Check(cases_, actual, [this](const Arrays& inputs) { return Reference(inputs); });
    if (options_.bench && judge) TimeBeside(*judge);
    if (options_.check) Check(actual, is_judged);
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

  void NoteTimes(schema::TrialResult::Reader trial) {
    result_.bench = {{Status::kPassed, "", AsString(trial.getHost())},
                     SpreadOf(ToVector(ToVector(trial.getTimes()).at(0))),
                     trial.getThreads()};
  }

  // A bundle that cannot be timed beside ONNX Runtime is still timed alone.
  void TimeBeside(Judge& judge) try {
    if (options_.run_on == RunOn::kWorker) {
      NoteRunError(Unsupported("the bundle runs on a worker, and ONNX Runtime here"),
                   result_.peer.bench);
    } else if (judge.Time(result_.bundle, cases_[0], result_.bench)) {
      return;
    }
    const std::string trial =
        TrialOf(std::span(cases_).first(1), options_.threads, false, true, result_.target);
    NoteTimes(*Parsed<schema::TrialResult>(Try(trial)));
  } catch (const Error& error) {
    NoteRunError(error, result_.bench);
  }

  // ONNX Runtime takes the place of the reference evaluator, but not that of test data.
  void Check(const std::vector<Judge::Outputs>& actual, bool is_judged) {
    CheckResult& check = result_.check;
    if (is_judged) KeepWorse(result_.peer.check, check);
    for (size_t i = 0; i < cases_.size() && check.status != Status::kFailed; ++i) {
      TestCase& test = cases_[i];
      if (test.expected.empty() && is_judged) continue;
      const char* against = test.expected.empty() ? "reference" : "test data";
      if (test.expected.empty()) test.expected = Reference(test.inputs);
      const std::vector<OutputCheck> outputs = CheckOutputs(request_, test.expected, actual[i]);
      AddToVerdict(outputs, test.name, against, check);
      std::set<std::string> names;
      for (const OutputCheck& output : outputs) names.insert(output.name);
      Require(names.size() == test.expected.size(), "the run did not give every output");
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
  if (options.check) NoteRunError(error, result.check);
  if (options.bench && result.bench.status == Status::kNotAsked) NoteRunError(error, result.bench);
  if (!options.peer.is_wanted) return;
  const Error skipped = Unsupported(error.what());
  if (options.check && result.peer.check.status == Status::kNotAsked)
    NoteRunError(skipped, result.peer.check);
  if (options.bench && result.peer.bench.status == Status::kNotAsked)
    NoteRunError(skipped, result.peer.bench);
}

}  // namespace kiln::client
