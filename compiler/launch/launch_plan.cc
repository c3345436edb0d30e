#include "compiler/launch/launch_plan.h"

#include <algorithm>
#include <ranges>

#include "compiler/ir/graph_text.h"
#include "compiler/launch/expression_table.h"
#include "compiler/launch/memory_plan.h"
#include "compiler/loop/target.h"
#include "protocol/message.h"

namespace kiln {
namespace {

// A level has the features of all those below it.
void WriteTarget(const Target& target, schema::Target::Builder out) {
  std::vector<std::string> features;
  for (const Target& level : AllTargets().first(&target - AllTargets().data() + 1)) {
    for (const auto word : std::views::split(level.features, ' '))
      features.emplace_back(word.begin(), word.end());
  }
  out.setName(std::string(target.name));
  Fill(out.initFeatures(features.size()), features);
}

class PlanWriter {
 public:
  PlanWriter(const Model& model, schema::KernelOptions::Reader options)
      : model_(model),
        graph_(model.graph),
        options_(options),
        memory_(PlanMemory(graph_)),
        expressions_({}) {
    for (uint32_t i = 0; i < graph_.inputs.size(); ++i) ports_[graph_.inputs[i]] = i;
  }

  void Write(schema::Plan::Builder plan) {
    WriteTarget(TargetNamed(AsString(options_.getTarget())), plan.initTarget());
    schema::Program::Builder program = plan.initProgram();
    WritePorts(graph_.inputs, model_.input_names, program.initInputs(graph_.inputs.size()));
    WritePorts(graph_.outputs, model_.output_names, program.initOutputs(graph_.outputs.size()));
    std::vector<Node*> groups;
    for (const auto& node : graph_.nodes) {
      if (node->op == Op::kGroup) groups.push_back(node.get());
      if (node->op == Op::kPrecompute) plan.setPrecomputation(PrintGraph(node->regions[0]));
    }
    auto steps = program.initSteps(groups.size());
    for (uint32_t i = 0; i < groups.size(); ++i) WriteLaunch(*groups[i], steps[i].initLaunch());
    program.setSlots(memory_.slots);
    expressions_.Write(program.initExpressions(expressions_.size()));

    Fill(plan.initKernels(jobs_.size()), jobs_ | std::views::transform(AsData));
    auto weights = plan.initWeights(weights_.size());
    for (uint32_t i = 0; i < weights_.size(); ++i) WriteWeight(weights_[i], weights[i]);
    if (options_.getListings()) {
      schema::Listing::Builder listing = plan.initListings(1)[0];
      listing.setName("model.graph");
      listing.setText(PrintGraph(graph_));
    }
  }

 private:
  struct WeightUse {
    Value weight;
    uint32_t kernel;
    uint32_t argument;
  };

  void WritePorts(const Values& values, const std::vector<std::string>& names,
                  capnp::List<schema::Port>::Builder ports) {
    for (uint32_t i = 0; i < values.size(); ++i) {
      ports[i].setName(names[i]);
      if (values[i].op() != Op::kInput) ports[i].setSlot(memory_.slot_of.at(values[i]));
      ports[i].setElementType(static_cast<uint8_t>(values[i].element()));
      WriteExpressions(values[i].shape(), ports[i].initShape(values[i].rank()));
    }
  }

  void WriteExpressions(const Exprs& exprs, capnp::List<uint32_t>::Builder out) {
    for (uint32_t i = 0; i < exprs.size(); ++i) out.set(i, expressions_.Add(exprs[i]));
  }

  uint32_t KernelFor(const Graph& group) {
    const auto [entry, is_new] = kernels_.try_emplace(PrintGraph(group), jobs_.size());
    if (is_new) {
      Draft<schema::CompileJob> job;
      job->setGroup(entry->first);
      job->setOptions(options_);
      jobs_.push_back(job.Bytes());
    }
    return entry->second;
  }

  void WriteLaunch(Node& group, schema::Launch::Builder launch) {
    const uint32_t kernel = KernelFor(group.regions[0]);
    launch.setKernel(kernel);
    launch.setNumber(groups_++);
    launch.setOrigin(group.origin);
    auto operands = launch.initOperands(group.operands.size());
    for (uint32_t i = 0; i < operands.size(); ++i) {
      const Value value = group.operands[i];
      if (IsWeight(value)) {
        operands[i].setWeight(weights_.size());
        weights_.push_back({value, kernel, i});
      } else if (value.op() == Op::kInput) {
        operands[i].setInput(ports_.at(value));
      } else {
        operands[i].setSlot(memory_.slot_of.at(value));
      }
    }
    auto results = launch.initResults(group.types.size());
    for (int i = 0; i < group.types.size(); ++i) {
      results[i].setSlot(memory_.slot_of.at(group.result(i)));
      results[i].setBytes(expressions_.Add(group.types[i].bytes()));
    }
  }

  static void WriteWeight(const WeightUse& use, schema::Plan::WeightUse::Builder out) {
    out.setKernel(use.kernel);
    out.setArgument(use.argument);
    schema::WeightSource::Builder source = out.initSource();
    if (use.weight.op() == Op::kWeight) {
      source.setModel(use.weight.node->expr("index").value());
    } else {
      source.setPrecomputed(use.weight.index);
    }
    source.setElementBytes(BytesOf(use.weight.element()));
    source.setElements(use.weight.type().elements().value());
  }

  const Model& model_;
  const Graph& graph_;
  schema::KernelOptions::Reader options_;
  MemoryPlan memory_;
  ExpressionTable expressions_;
  std::map<Value, uint32_t> ports_;
  std::map<std::string, uint32_t> kernels_;
  std::vector<std::string> jobs_;
  std::vector<WeightUse> weights_;
  uint32_t groups_ = 0;
};

}  // namespace

void WritePlan(const Model& model, schema::KernelOptions::Reader options,
               schema::Plan::Builder plan) {
  PlanWriter(model, options).Write(plan);
}

}  // namespace kiln
