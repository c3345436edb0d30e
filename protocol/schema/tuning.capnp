# Tuning: its records, its jobs, and what a client asks of a coordinator.
@0x9c3f61d8a27be504;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("kiln::schema");

struct Departure {
  # One decision in which a schedule differs from the rules.
  name @0 :Text;
  value @1 :Int64;
}

struct TuningRecord {
  # The best schedule that tuning has found for one kernel.
  kernel @0 :Data;    # The digest of the group, the target and the precision.
  schedule @1 :Text;  # Empty if the rules have beaten an earlier record.
  # The fields below have no effect on a bundle.
  time @2 :Int64;     # Microseconds since 1970. Of two records for a kernel, the later wins.
  family @3 :Data;    # The digest of its contraction and the target, or empty.
  departures @4 :List(Departure);
  speedup @5 :Float64;  # Relative to the schedule of the rules.
  machine @6 :Text;     # The CPU or the GPU on which it was measured.
  supplier @7 :Text;    # The access key of the worker that measured it.
}

struct TuningSet {
  const formatVersion :UInt16 = 1;
  version @0 :UInt16;
  records @1 :List(TuningRecord);
}

struct Candidate {
  # A schedule, and what is known of it so far.
  struct Decision {
    name @0 :Text;
    value @1 :Int64;
    options @2 :List(Int64);  # Ascending.
  }
  departures @0 :List(Departure);
  decisions @1 :List(Decision);  # The decisions that could be varied while it was built.
  ratio @2 :Float64;             # Its time divided by the rules' time, or 0 if it was not timed.
}

struct CandidateJob {
  job @0 :Data;  # A CompileJob.
  departures @1 :List(Departure);
}

struct BuiltCandidate {
  candidate @0 :Candidate;  # With only the departures that took effect.
  schedule @1 :Text;
  family @2 :Data;
  kernel @3 :Data;  # A CompiledKernel.
}

struct Workload {
  # A kernel, as a model launches it.
  job @0 :Data;  # A CompileJob for the rules.
  dimensions @1 :List(Int64);
  threads @2 :UInt32;
  modelBytes @3 :UInt64;  # The bytes of weights that pass through the caches between two launches.
}

struct MeasureJob {
  workload @0 :Workload;
  kernels @1 :List(Data);  # CompiledKernels. The first has the schedule of the rules.
  champion @2 :UInt32;     # The index of the best kernel so far, which the others must beat.
}

struct Measurement {
  struct Entrant {
    ratio @0 :Float64;  # Its time divided by the rules' time.
    failure @1 :Text;   # Why it was not timed.
    faulty @2 :Bool;    # Whether it gave a wrong result, crashed or hung.
  }
  entrants @0 :List(Entrant);
  champion @1 :UInt32;  # The index of the winner, after the second measurement.
  seconds @2 :Float64;  # The time of one launch with the schedule of the rules.
  machine @3 :Text;
}

struct TuningHistory {
  # The candidates that have been tried for one workload with one compiler.
  candidates @0 :List(Candidate);  # The first is the schedule of the rules.
  seconds @1 :Float64;             # The time of one launch with the schedule of the rules.
}

struct RoundResult {
  history @0 :TuningHistory;
  ratio @1 :Float64;
  # The time of the schedule that `kiln compile` now uses, divided by the rules' time.
  kept @2 :Bool;      # Whether the round stored a new record.
  seeds @3 :List(List(Departure));
  # Starting points for the search: the departures of that schedule, and then those of the other
  # records of its family, with the largest speedup first.
  measured @4 :UInt32;  # The number of new candidates that were timed.
  faults @5 :List(Text);  # Why each candidate that was wrong, crashed or hung was dropped.
}

struct TuningRun {
  # The progress of one run of `kiln tune`, as its client reports it.
  struct Point {
    seconds @0 :Float64;
    speedup @1 :Float64;
  }
  id @0 :Text;  # Runs with the same kernels and the same budget have the same id.
  team @1 :Text;
  updated @2 :Int64;  # Microseconds since 1970.
  finished @3 :Bool;
  budget @4 :Float64;  # Seconds.
  models @5 :UInt32;
  kernels @6 :UInt32;
  candidates @7 :UInt64;
  points @8 :List(Point);
}

struct TuningRequest {
  union {
    round :group {
      # The client repeats this request until the answer is a chunk, which holds the RoundResult. A
      # round with no candidates measures only the rules and the current record.
      id @0 :UInt64;
      compiler @1 :Text;
      priority @2 :UInt16;  # A Priority.
      workload @3 :Workload;
      candidates @4 :List(List(Departure));
    }
    note @5 :TuningRun;  # Records the progress of a run.
    recall @6 :Text;
    # Asks for the run with this id. The answer is a chunk, empty if there is no such run.
    get @7 :Text;
    # Asks for the set of records that a build with this BuildSettings.tuning would use. The answer
    # is a chunk.
  }
}
