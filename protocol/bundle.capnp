# What a bundle says about itself. docs/formats.md has the file's layout.
@0xd3a4c7e15b8f2a61;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("kiln::schema");

struct Expression {
  # One line of a straight-line integer program. Operands are the indices of earlier lines, and
  # so is every field below that is said to be an expression.
  enum Op { constant @0; symbol @1; add @2; mul @3; floorDiv @4; mod @5; min @6; max @7; }
  op @0 :Op;
  value @1 :Int64;  # The constant, or the symbol's index.
  left @2 :UInt32;
  right @3 :UInt32;
}

struct Port {
  name @0 :Text;
  elementType @1 :UInt8;   # ONNX's number.
  shape @2 :List(UInt32);  # Expressions.
  slot @3 :UInt32;         # Where an output ends up.
}

struct Buffer {
  union {
    input @0 :UInt32;
    weight @1 :UInt32;  # An index into Bundle.weightOffsets.
    slot @2 :UInt32;    # Memory that a session owns. It holds one value at a time.
  }
}

struct Allocation {
  slot @0 :UInt32;
  bytes @1 :UInt32;  # An expression. The slot grows if it is smaller.
}

struct Launch {
  kernel @0 :UInt32;
  operands @1 :List(Buffer);
  results @2 :List(Allocation);
  dimensions @3 :List(UInt32);  # Expressions: the values of the kernel's symbols.
  origin @4 :Text;              # The ONNX nodes that it came from.
  number @5 :UInt32;            # Of its group, counting in the order of the graph.
}

struct Assignment {
  symbol @0 :UInt32;
  value @1 :UInt32;  # An expression.
}

struct Step {
  # A condition is an expression, and holds if it is above zero.
  union {
    launch @0 :Launch;
    require :group {
      atLeastZero @1 :UInt32;  # An expression. The run is refused if it is negative.
      message @2 :Text;
    }
    assign @3 :List(Assignment);  # All at once.
    read :group {
      # Sets a symbol to an int64 of a buffer, or to its negative, clamped to 0 ... 2^40.
      buffer @4 :Buffer;
      position @5 :UInt32;
      negate @6 :Bool;
      symbol @7 :UInt32;
    }
    branch :group {
      condition @8 :UInt32;
      then @9 :List(Step);
      otherwise @10 :List(Step);
    }
    repeat :group {
      condition @11 :UInt32;
      body @12 :List(Step);
    }
    move :group {
      # Two slots trade their memory.
      from @13 :UInt32;
      to @14 :UInt32;
    }
    append :group {
      # Copies the value in one slot into another, which keeps its first `offset` bytes.
      from @15 :UInt32;
      to @16 :UInt32;
      offset @17 :UInt32;  # An expression.
    }
  }
}

struct Program {
  # The launch plan.
  symbols @0 :List(Text);  # Each is the whole of some dimension of an input, or is set by a step.
  expressions @1 :List(Expression);
  inputs @2 :List(Port);
  outputs @3 :List(Port);
  steps @4 :List(Step);
  slots @5 :UInt32;
}

struct KernelNeeds {
  expressions @0 :List(Expression);  # Over the kernel's own symbols.
  tasks @1 :UInt32;                  # An expression: the size of the parallel range.
  scratchBytes @2 :UInt32;           # An expression: for each thread, or each block of a GPU.
}

struct KernelWork {
  # What one launch does, for profiles. Each list is a sum.
  struct Term {
    count @0 :UInt32;
    factors @1 :List(UInt32);  # Expressions. Their product need not fit an integer.
  }
  expressions @0 :List(Expression);  # Over the kernel's own symbols.
  operations @1 :List(Term);
  bytes @2 :List(Term);
}

struct GpuKernel {
  threads @0 :UInt32;      # Of a block.
  sharedBytes @1 :UInt32;  # Of a block.
  registers @2 :UInt32;    # Of a thread.
  spillBytes @3 :UInt32;   # That a thread stores.
  checks @4 :Bool;         # Whether its status may be other than ok.
  ptx @5 :UInt64;          # An offset into the code section, of text that ends in a zero byte.
}

struct Kernel {
  name @0 :Text;
  entry @1 :UInt64;  # An offset into the code section. For a GPU, that of a cubin.
  codeBytes @2 :UInt64;
  needs @3 :KernelNeeds;
  work @4 :KernelWork;
  gpu @5 :GpuKernel;
  schedule @6 :Text;  # Where it came from: "rules", "none", or "tuned" and part of a digest.
}

struct Target {
  enum Device { cpu @0; cuda @1; }
  name @0 :Text;
  device @1 :Device;
  features @2 :List(Text);  # The CPU must have every one.
  capability @3 :UInt32;    # Of the GPU: ten times the major number, plus the minor.
}

struct Bundle {
  target @0 :Target;
  compiler @1 :Text;  # The compiler's identity.
  program @2 :Program;
  kernels @3 :List(Kernel);
  weightOffsets @4 :List(UInt64);  # Into the weight section.
  options @5 :Text;                # As flags of `kiln compile`.
  assembly @6 :Data;               # With the source's digest, this one decides the weight section.
  tuning @7 :Data;                 # The digest of the set of tuning records that it used, if any.
}
