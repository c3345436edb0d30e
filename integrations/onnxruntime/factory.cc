// The functions by which ONNX Runtime finds the provider.

#include <algorithm>
#include <memory>
#include <span>
#include <sstream>

#include "integrations/onnxruntime/ort.h"
#include "integrations/onnxruntime/provider.h"

namespace kiln::integrations {

const char* Version();  // The build writes it from the file VERSION.

namespace {

constexpr HostVersion kOldestHost = {1, 23};

// The provider works in the host's memory, so it offers the CPU as its device whatever its target.
OrtStatus* OfferCpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t count,
                    OrtEpDevice** offered, size_t room, size_t* offered_count) noexcept {
  *offered_count = 0;
  for (const OrtHardwareDevice* device : std::span(devices, count)) {
    if (room == 0 || Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU)
      continue;
    *offered_count = 1;
    return Ort::GetApi().GetEpApi()->CreateEpDevice(factory, device, nullptr, nullptr, offered);
  }
  return nullptr;
}

OrtEpFactory MakeFactory() {
  OrtEpFactory factory{ORT_API_VERSION};
  factory.GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Kiln"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return Version(); };
  factory.GetSupportedDevices = OfferCpu;
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                        const OrtLogger* logger, OrtEp** provider) noexcept {
    return StatusOf([&] { *provider = std::make_unique<Provider>(options, logger).release(); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  // ONNX Runtime calls these even for a provider that has no memory or streams of its own.
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*,
                                  OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace kiln::integrations

extern "C" OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* host,
                                        const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                        size_t room, size_t* count) {
  namespace plugin = kiln::integrations;
  auto& [major, minor, patch] = plugin::host_version;
  char dot = 0;
  std::istringstream(host->GetVersionString()) >> major >> dot >> minor >> dot >> patch;
  Ort::InitApi(host->GetApi(major == 1 ? std::min(minor, ORT_API_VERSION) : ORT_API_VERSION));
  return plugin::StatusOf([&] {
    if (plugin::host_version < plugin::kOldestHost || room == 0)
      throw kiln::Error("Kiln needs ONNX Runtime 1.23 or later");
    factories[0] = new OrtEpFactory(plugin::MakeFactory());
    *count = 1;
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete factory;
  return nullptr;
}
