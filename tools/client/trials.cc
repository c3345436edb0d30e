#include "tools/client/trials.h"

#include <fcntl.h>
#include <kj/io.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "protocol/outcome.h"
#include "tools/client/shelf.h"
#include "worker/spawn.h"
#include "worker/trial.h"

namespace kiln {
namespace {

constexpr unsigned kLongestTrialSeconds = 30 * 60;

// A file with no name, which a child inherits and opens by its number.
class Channel {
 public:
  Channel() : file_(memfd_create("kiln-trial", 0)) {
    if (file_.get() < 0) throw Transient("cannot make a file in memory: ", ErrnoText());
  }
  int number() const { return file_.get(); }

 private:
  kj::AutoCloseFd file_;
};

std::string PathOf(int channel) { return Cat("/proc/self/fd/", channel); }

void WriteTo(int channel, std::string_view bytes) {
  kj::FdOutputStream(channel).write(bytes.data(), bytes.size());
}

Outcome Try(int input, std::span<char*> paths) try {
  std::deque<Bundle> bundles;
  for (const char* path : paths) bundles.emplace_back(path);
  const Parsed<schema::Trial> trial(MappedFile(PathOf(input)).bytes());
  return RunTrial(bundles, *trial);
} catch (...) {
  return CurrentError();
}

}  // namespace

std::string TrialOf(std::span<const TestCase> cases, int threads, bool outputs, bool times) {
  Draft<schema::Trial> trial;
  auto sets = trial->initInputs(cases.size());
  for (uint32_t i = 0; i < sets.size(); ++i) WriteTensors(ViewsOf(cases[i].inputs), sets[i]);
  trial->setThreads(threads);
  trial->setOutputs(outputs);
  trial->setTimes(times);
  return trial.Bytes();
}

std::string RunTrialHere(const std::vector<std::filesystem::path>& bundles,
                         const std::string& trial) {
  const Channel input;
  const Channel output;
  WriteTo(input.number(), trial);
  std::vector<std::string> words = {kTrialSubcommand, Cat(getpid()), Cat(input.number()),
                                    Cat(output.number())};
  words.insert(words.end(), bundles.begin(), bundles.end());
  int status = 0;
  for (const pid_t child = SpawnSelf(words); waitpid(child, &status, 0) < 0 && errno == EINTR;) {
  }
  if (WIFSIGNALED(status)) {
    Require(WTERMSIG(status) != SIGALRM, "it ran for more than ", kLongestTrialSeconds / 60,
            " minutes");
    throw InvalidInput("its run ended on signal ", WTERMSIG(status));
  }
  Require(status == 0, "its run exited with status ", WEXITSTATUS(status));
  Outcome outcome =
      ReadOutcome(*Parsed<schema::Outcome>(MappedFile(PathOf(output.number())).bytes()));
  if (const auto* error = std::get_if<Error>(&outcome)) throw Error(*error);
  return std::move(std::get<std::string>(outcome));
}

int RunTrialProcess(std::span<char*> arguments) {
  Require(arguments.size() > 3, "kiln ", kTrialSubcommand, " is for Kiln's own use");
  DieWithParent(std::stoi(arguments[0]));
  alarm(kLongestTrialSeconds);
  Draft<schema::Outcome> outcome;
  WriteOutcome(Try(std::stoi(arguments[1]), arguments.subspan(3)), *outcome);
  WriteTo(std::stoi(arguments[2]), outcome.Bytes());
  return EXIT_SUCCESS;
}

std::string RunTrialOnFarm(const Request& request, const ModelFile& model,
                           const std::string& compiler, const std::string& trial, Farm& farm) {
  Draft<schema::TrialRequest> asked;
  asked->setId(RandomId());
  asked->setCompiler(compiler);
  asked->setTarget(request.target);
  const auto ask = [&] { return farm.Ask([&](auto call) { call.setTrial(*asked); }); };
  ask();

  const Shelf shelf(farm);
  auto job = asked->initJob();
  job.setManifest(AsData(DigestOf(PlanJobFor(request, model)).view()));
  job.setWeights(*Parsed<schema::WeightList>(shelf.UploadWeights(model.weights()).list));
  Chunks chunks(farm);
  chunks.Add(trial, [&](uint32_t count) { return job.initTrial(count); });
  shelf.Upload(chunks);
  for (;; farm.AwaitNews()) {
    if (const Farm::Answer answer = ask(); answer->isChunk())
      return std::string(AsView(answer->getChunk()));
  }
}

double MedianOf(std::vector<double> values) {
  Require(!values.empty(), "a trial came back without its times");
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace kiln
