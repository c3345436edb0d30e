#include "artifacts/bundle/link.h"

#include <deque>
#include <map>
#include <vector>

#include "artifacts/bundle/relocate.h"
#include "base/error.h"
#include "base/message.h"
#include "protocol/bundle/bundle_header.h"
#include "protocol/bundle/describe.h"
#include "protocol/schema/kernel_name.h"
#include "protocol/schema/keys.h"

namespace kiln::artifacts {
namespace {

using Kernels = std::deque<Parsed<schema::CompiledKernel>>;

// Appends a cubin or PTX unchanged, because NVIDIA's driver does its own linking.
PlacedCode AppendImage(std::string_view image, std::string& code) {
  code.resize(protocol::AlignUp(code.size()));
  code += image;
  return {code.size() - image.size(), image.size()};
}

void LinkCode(schema::Plan::Reader plan, const Kernels& kernels,
              schema::Manifest::Builder manifest) {
  std::string code;
  auto entries = manifest.getBundle().initKernels(kernels.size());
  for (uint32_t i = 0; i < kernels.size(); ++i) {
    const std::string_view object = AsView(kernels[i]->getObject());
    const PlacedCode placed =
        kernels[i]->hasGpu() ? AppendImage(object, code) : AppendObject(object, code);
    if (kernels[i]->hasGpu()) {
      entries[i].setGpu(kernels[i]->getGpu());
      entries[i].getGpu().setPtx(AppendImage(AsString(kernels[i]->getPtx()) + '\0', code).entry);
    }
    entries[i].setName(protocol::KernelName(AsView(plan.getKernels()[i])));
    const Parsed<schema::CompileJob> job(AsView(plan.getKernels()[i]));
    entries[i].setSchedule(kernels[i]->getOutdated() ? "rules" : protocol::ScheduleSourceOf(*job));
    const std::string fallback = protocol::FallbackOf(plan, i, AsString(kernels[i]->getFallback()));
    if (!fallback.empty()) entries[i].setFallback(fallback);
    entries[i].setEntry(placed.entry);
    entries[i].setCodeBytes(placed.bytes);
    entries[i].setNeeds(kernels[i]->getNeeds());
    entries[i].setWork(kernels[i]->getWork());
  }
  manifest.setCode(AsData(code));
}

void LinkWeights(schema::Plan::Reader plan, const Kernels& kernels,
                 schema::Manifest::Builder manifest) {
  std::map<std::string, uint64_t> known;
  std::vector<std::string> recipes;
  std::vector<uint64_t> offsets;
  uint64_t end = 0;
  for (const auto use : plan.getWeights()) {
    Draft<schema::Manifest::Recipe> recipe;
    recipe->setSource(use.getSource());
    uint64_t elements = use.getSource().getElements();
    const auto packings = use.getUnpacked() ? capnp::List<schema::Packing>::Reader()
                                            : kernels.at(use.getKernel())->getPackings();
    for (const auto packing : packings) {
      if (packing.getArgument() == use.getArgument()) recipe->setPacking(packing);
    }
    if (use.hasPacking()) recipe->setPacking(use.getPacking());
    if (recipe->hasPacking()) {
      schema::Packing::Builder packing = recipe->getPacking();
      packing.setArgument(0);
      elements = 1;
      for (const int64_t extent : packing.getExtents()) elements *= extent;
      if (packing.getFieldBits() > 0) elements = elements * packing.getFieldBits() / 8;
    }
    const auto [entry, is_new] = known.try_emplace(recipe.Bytes(), end);
    offsets.push_back(entry->second);
    if (!is_new) continue;
    recipe->setOffset(end);
    recipes.push_back(recipe.Bytes());
    end += protocol::AlignUp(elements * use.getSource().getElementBytes());
  }
  auto list = manifest.initRecipes(recipes.size());
  for (uint32_t i = 0; i < recipes.size(); ++i)
    list.setWithCaveats(i, *Parsed<schema::Manifest::Recipe>(recipes[i]));
  Fill(manifest.getBundle().initWeightOffsets(offsets.size()), offsets);
  manifest.setWeightBytes(end);
  Hasher assembly;
  assembly.Add(AsView(plan.getModel()));
  assembly.Add(DigestOf(AsString(plan.getPrecomputation())).view());
  for (const std::string& recipe : recipes) assembly.Add(recipe);
  manifest.getBundle().setAssembly(AsData(assembly.Finish().view()));
}

void LinkListings(schema::Plan::Reader plan, const Kernels& kernels,
                  schema::Manifest::Builder manifest) {
  std::map<std::string, capnp::Text::Reader> all;
  for (const auto listing : plan.getListings())
    all[AsString(listing.getName())] = listing.getText();
  for (uint32_t i = 0; i < kernels.size(); ++i) {
    const std::string name = AsString(manifest.getBundle().getKernels()[i].getName());
    for (const auto listing : kernels[i]->getListings())
      all[name + AsString(listing.getName())] = listing.getText();
  }
  const std::string launch_plan =
      all.empty() ? "" : protocol::DescribeLaunchPlan(manifest.getBundle());
  if (!all.empty()) all["launch_plan.txt"] = launch_plan;
  auto listings = manifest.initListings(all.size());
  for (uint32_t i = 0; const auto& [name, text] : all) {
    listings[i].setName(name);
    listings[i++].setText(text);
  }
}

}  // namespace

void Link(schema::LinkJob::Reader job, const std::string& compiler,
          schema::Manifest::Builder manifest) {
  const Parsed<schema::Plan> plan(AsView(job.getPlan()));
  Kernels kernels;
  for (const auto kernel : job.getKernels()) kernels.emplace_back(AsView(kernel));
  if (kernels.size() != plan->getKernels().size()) throw Internal("a link job lacks kernels");

  schema::Bundle::Builder bundle = manifest.initBundle();
  bundle.setTarget(plan->getTarget());
  bundle.setCompiler(compiler);
  bundle.setProgram(plan->getProgram());
  bundle.setOptions(plan->getOptions());
  if (plan->hasTuning()) bundle.setTuning(plan->getTuning());
  auto keys = manifest.initKernelKeys(kernels.size());
  for (uint32_t i = 0; i < keys.size(); ++i)
    keys.set(i, AsData(protocol::KernelKey(compiler, AsView(plan->getKernels()[i])).view()));
  manifest.setPrecomputation(plan->getPrecomputation());
  LinkCode(*plan, kernels, manifest);
  LinkWeights(*plan, kernels, manifest);
  LinkListings(*plan, kernels, manifest);
}

}  // namespace kiln::artifacts
