#include "tests/support/cuda/launch.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <utility>

#include "base/text.h"
#include "tests/support/cuda/warp.h"

namespace kiln::emulator {
namespace {

constexpr size_t kMaxThreads = 1024;
constexpr size_t kStackBytes = size_t{1} << 20;
constexpr size_t kCopyBytes = 16;

char* StackOf(size_t thread) {
  static void* const stacks = mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  return static_cast<char*>(stacks) + thread * kStackBytes;
}

std::vector<uint32_t> InSomeOrder(uint32_t count) {
  static std::mt19937_64 random(1);
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  const uint64_t choice = random() % 3;
  if (choice == 1) std::ranges::reverse(order);
  if (choice == 2) std::ranges::shuffle(order, random);
  return order;
}

class Launcher {
 public:
  static inline Launcher* current = nullptr;
  static inline std::array<bool, kMaxThreads> stack_is_in_use{};

  Launcher(const HostKernel& kernel, uint32_t blocks, std::span<const uint64_t> parameters,
           GlobalMemory& global)
      : kernel_(kernel),
        blocks_(blocks),
        parameters_(parameters),
        global_(global),
        threads_(kernel.threads) {
    current = this;
  }

  void RunBlock(uint32_t block, size_t shared_bytes) {
    block_ = block;
    shared_.StartBlock(shared_bytes);
    for (size_t number = 0; number < threads_.size(); ++number) {
      Thread& thread = threads_[number];
      thread.state = State::kReady;
      thread.groups.assign(1, {});
      getcontext(&thread.context);
      thread.context.uc_stack = {.ss_sp = StackOf(number), .ss_size = kStackBytes};
      thread.context.uc_link = &scheduler_;
      makecontext(&thread.context, [] { current->RunThread(); }, 0);
      // At every switch, AddressSanitizer clears its marks on the stack that a context names, which
      // is slow. Only a fibre that never ended can have left any.
      if (!std::exchange(stack_is_in_use[number], true)) thread.context.uc_stack = {};
    }
    const std::vector<uint32_t> order = InSomeOrder(threads_.size());
    for (bool ran = true; std::exchange(ran, false);) {
      for (const uint32_t number : order) {
        if (threads_[number].state != State::kReady) continue;
        running_ = static_cast<int>(number);
        swapcontext(&scheduler_, &threads_[number].context);
        if (!fault_.empty()) throw Fault(Cat("block ", block, ", thread ", number, ": ", fault_));
        ran = true;
      }
    }
    if (std::ranges::count(threads_, State::kDone, &Thread::state) < threads_.size())
      throw Fault(Cat("block ", block, ": some threads wait for others that never come"));
    std::fill_n(stack_is_in_use.begin(), threads_.size(), false);
  }

  // An exception cannot pass through the kernel's frames, so a faulting fibre is just left.
  template <typename Work>
  void OnFibre(const Work& work) {
    try {
      return work();
    } catch (const Fault& fault) {
      fault_ = fault.what();
    }
    setcontext(&scheduler_);
  }

  char* Touch(Access access, uint64_t address, size_t bytes, size_t alignment) {
    if (address % alignment != 0) throw Fault(Cat("an address is not aligned to ", alignment));
    if (access == Access::kReadShared) return shared_.Read(address, bytes, running_);
    if (access == Access::kWriteShared) return shared_.Write(address, bytes, running_);
    return global_.At(address, bytes);
  }

  void Execute(Instruction instruction, uint32_t site, Words& words) {
    Thread& thread = threads_[running_];
    thread.site = site;
    thread.words = &words;
    switch (instruction) {
      case Instruction::kThread:
        words[0] = running_;
        return;
      case Instruction::kBlock:
        words[0] = block_;
        return;
      case Instruction::kBlocks:
        words[0] = blocks_;
        return;
      case Instruction::kRoundToTf32:
        // To the nearest, and a tie away from zero.
        words[0] =
            (words[0] & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFFE000 : (words[0] + 0x1000) & 0xFFFFE000;
        return;
      case Instruction::kRoundToEvenTf32:
        words[0] = (words[0] & 0x7FFFFFFF) > 0x7F800000
                       ? 0x7FFFE000
                       : (words[0] + 0xFFF + (words[0] >> 13 & 1)) & 0xFFFFE000;
        return;
      case Instruction::kPowerOfTwo: {
        const float power = std::exp2(std::bit_cast<float>(static_cast<uint32_t>(words[0])));
        words[0] = std::fpclassify(power) == FP_SUBNORMAL ? 0 : std::bit_cast<uint32_t>(power);
        return;
      }
      case Instruction::kCopy4:
        return StartCopy(thread, 4, words);
      case Instruction::kCopy8:
        return StartCopy(thread, 8, words);
      case Instruction::kCopy16:
        return StartCopy(thread, kCopyBytes, words);
      case Instruction::kCommit:
        thread.groups.emplace_back();
        return;
      case Instruction::kWait:
        return EndCopies(thread, words[0]);
      case Instruction::kBarrier:
        return MeetBlock(thread);
      default:
        return MeetWarp(thread, instruction, instruction == Instruction::kShuffle ? words[0] : ~0U);
    }
  }

 private:
  enum class State : uint8_t { kReady, kWaiting, kDone };
  struct Copy {
    uint64_t to;
    size_t size;
    std::array<char, kCopyBytes> bytes;
  };
  struct Thread {
    ucontext_t context;
    State state;
    uint32_t site;
    Words* words;
    std::deque<std::vector<Copy>> groups;  // The last is not yet committed.
  };

  void RunThread() {
    kernel_.run(parameters_.data());
    Thread& thread = threads_[running_];
    thread.state = State::kDone;
    if (!std::ranges::all_of(thread.groups, &std::vector<Copy>::empty))
      fault_ = "it ends with copies on their way";
  }

  // The operands are the two addresses, and the number of bytes that are read.
  void StartCopy(Thread& thread, size_t size, const Words& words) {
    const auto [to, from, bytes] = std::tuple(words[0], words[1], words[2]);
    if (to % size != 0 || from % size != 0 || bytes > size)
      throw Fault("an asynchronous copy is not aligned to its size");
    shared_.StartCopy(to, size, running_);
    Copy& copy = thread.groups.back().emplace_back(Copy{to, size, {}});
    if (bytes > 0) std::memcpy(copy.bytes.data(), global_.At(from, bytes), bytes);
  }

  void EndCopies(Thread& thread, size_t groups_left) {
    for (; thread.groups.size() > groups_left + 1; thread.groups.pop_front()) {
      for (const Copy& copy : thread.groups.front())
        std::memcpy(shared_.EndCopy(copy.to, copy.size, running_), copy.bytes.data(), copy.size);
    }
  }

  void Suspend(Thread& thread) { swapcontext(&thread.context, &scheduler_); }

  void MeetBlock(Thread& thread) {
    thread.state = State::kWaiting;
    if (++at_barrier_ == threads_.size()) {
      at_barrier_ = 0;
      shared_.PassBarrier();
      for (Thread& other : threads_) {
        if (other.site != thread.site) throw Fault("threads are at different barriers");
        other.state = State::kReady;
      }
    }
    Suspend(thread);
  }

  void MeetWarp(Thread& thread, Instruction instruction, uint32_t members) {
    const int first = running_ / kLanes * kLanes;
    if ((members >> running_ % kLanes & 1) == 0 ||
        first + std::bit_width(members) > threads_.size())
      throw Fault("the mask of a warp's instruction is wrong");
    uint32_t& arrived = at_warp_instruction_[first + std::countr_zero(members)];
    arrived |= 1U << running_ % kLanes;
    thread.state = State::kWaiting;
    if (arrived != members) return Suspend(thread);
    arrived = 0;
    std::array<Words*, kLanes> lanes{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if ((members >> lane & 1) == 0) continue;
      Thread& other = threads_[first + lane];
      if (other.site != thread.site) throw Fault("lanes are at different instructions");
      other.state = State::kReady;
      lanes[lane] = other.words;
    }
    ExecuteInWarp(instruction, lanes, first, shared_);
  }

  const HostKernel& kernel_;
  uint32_t blocks_;
  std::span<const uint64_t> parameters_;
  GlobalMemory& global_;
  SharedMemory shared_;
  std::vector<Thread> threads_;
  ucontext_t scheduler_{};
  uint32_t block_ = 0;
  int running_ = 0;
  size_t at_barrier_ = 0;
  std::array<uint32_t, kMaxThreads> at_warp_instruction_{};  // Lanes, by the first member.
  std::string fault_;
};

}  // namespace

void Execute(uint32_t instruction, uint32_t site, Words* words) {
  Launcher& launcher = *Launcher::current;
  launcher.OnFibre([&] { launcher.Execute(static_cast<Instruction>(instruction), site, *words); });
}

void* Touch(uint32_t access, uint64_t address, uint64_t bytes, uint64_t alignment) {
  Launcher& launcher = *Launcher::current;
  void* result = nullptr;
  launcher.OnFibre(
      [&] { result = launcher.Touch(static_cast<Access>(access), address, bytes, alignment); });
  return result;
}

void Launch(const HostKernel& kernel, uint32_t blocks, size_t shared_bytes,
            std::span<const uint64_t> parameters, GlobalMemory& global) {
  Launcher launcher(kernel, blocks, parameters, global);
  for (const uint32_t block : InSomeOrder(blocks)) launcher.RunBlock(block, shared_bytes);
}

}  // namespace kiln::emulator
