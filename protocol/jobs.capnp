# The inputs and results of jobs. Results are what the store holds.
@0xb7e2915c40d6a3f8;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("kiln::schema");

using B = import "bundle.capnp";

struct KernelOptions {
  enum Schedule { rules @0; none @1; }
  target @0 :Text;
  schedule @1 :Schedule;
  listings @2 :Bool;  # Return the text of every stage, for --dump.
  tf32 @3 :Bool;      # A GPU may round the operands of float32 products.
}

struct Diagnostics {
  # A plan that asks for any of these is made afresh.
  printBefore @0 :Bool;
  printAfter @1 :Bool;
  printChanged @2 :Bool;
  passFilter @3 :List(Text);
  timing @4 :Bool;
  statistics @5 :Bool;
}

struct PlanJob {
  struct Shape { name @0 :Text; dimensions @1 :List(Int64); }
  struct Dimension { name @0 :Text; value @1 :Int64; }
  model @0 :Data;  # An ONNX ModelProto without its weights.
  shapes @1 :List(Shape);
  dimensions @2 :List(Dimension);
  level @3 :UInt8;
  fuse @4 :Bool;
  kernelOptions @5 :KernelOptions;
  diagnostics @6 :Diagnostics;
  bfloat16 @7 :Bool;  # Round the operands of products with weights.
}

struct CompileJob {
  group @0 :Text;  # Graph IR in canonical form.
  options @1 :KernelOptions;
  tuned @2 :Text;  # The schedule of a tuning record. If it does not replay, the rules apply.
}

struct LinkJob {
  plan @0 :Data;           # A Plan.
  kernels @1 :List(Data);  # A CompiledKernel for each of its kernels.
}

struct Listing {
  name @0 :Text;  # A file name.
  text @1 :Text;
}

struct WeightSource {
  union {
    model @0 :UInt32;        # The model's weight with this index.
    precomputed @1 :UInt32;  # This output of the precomputation.
  }
  elementBytes @2 :UInt8;
  elements @3 :UInt64;
}

struct Plan {
  struct WeightUse {
    source @0 :WeightSource;
    kernel @1 :UInt32;
    argument @2 :UInt32;
  }
  target @0 :B.Target;
  program @1 :B.Program;
  kernels @2 :List(Data);        # Each a canonical CompileJob.
  weights @3 :List(WeightUse);   # What each Buffer.weight stands for.
  precomputation @4 :Text;       # Graph IR over the model's weights, or empty.
  listings @5 :List(Listing);
  log @6 :Text;                  # What the diagnostics printed.
  costs @7 :List(UInt32);        # Of compiling each kernel, roughly and in no unit.
  options @8 :Text;              # For the bundle.
  model @9 :Data;                # The digest of PlanJob.model.
  tuning @10 :Data;              # The digest of the set of records that its kernels have, if any.
}

struct Packing {
  # packed[v...] is the source's element number start + the sum of strides[k] * v[k], or zero if
  # there is no such element.
  argument @0 :UInt32;
  extents @1 :List(Int64);
  strides @2 :List(Int64);
  start @3 :Int64;
}

struct CompiledKernel {
  object @0 :Data;  # A relocatable ELF file with one function, or a cubin.
  needs @1 :B.KernelNeeds;
  packings @2 :List(Packing);
  listings @3 :List(Listing);
  work @4 :B.KernelWork;
  gpu @5 :B.GpuKernel;
  ptx @6 :Text;
  outdated @7 :Bool;  # The job's tuned schedule did not replay.
}

struct Manifest {
  # Everything of a bundle but the weights.
  struct Recipe {
    source @0 :WeightSource;
    packing @1 :Packing;  # Absent: the bytes as they are.
    offset @2 :UInt64;    # In the weight section. Recipes are in this order.
  }
  bundle @0 :B.Bundle;
  code @1 :Data;
  recipes @2 :List(Recipe);
  precomputation @3 :Text;
  listings @4 :List(Listing);
  weightBytes @5 :UInt64;
  kernelKeys @6 :List(Data);  # In the order of the bundle's kernels.
}
