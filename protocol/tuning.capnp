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
  kernel @0 :Data;    # The digest of the group, the target and the precision.
  schedule @1 :Text;  # Empty if the rules have beaten an earlier record.
  # The rest decides nothing about a bundle.
  time @2 :Int64;     # Microseconds since 1970. Of two records for a kernel, the later holds.
  family @3 :Data;    # The digest of its contraction and the target, or empty.
  departures @4 :List(Departure);
  speedup @5 :Float64;  # Over the rules.
  machine @6 :Text;     # The CPU or the GPU that measured it.
  supplier @7 :Text;    # The access key of that worker.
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
  decisions @1 :List(Decision);  # Those that were open while it was made.
  ratio @2 :Float64;             # Its time over that of the rules, or 0 if it was not timed.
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
  modelBytes @3 :UInt64;  # So many weights pass through the caches between two launches.
}

struct MeasureJob {
  workload @0 :Workload;
  kernels @1 :List(Data);  # CompiledKernels, that of the rules first.
  champion @2 :UInt32;     # The one to beat.
}

struct Measurement {
  struct Entrant {
    ratio @0 :Float64;  # Its time over that of the rules.
    failure @1 :Text;   # Why it was not timed.
    faulty @2 :Bool;    # It was wrong, crashed or hung.
  }
  entrants @0 :List(Entrant);
  champion @1 :UInt32;  # After the second measurement.
  seconds @2 :Float64;  # Of a launch with the rules.
  machine @3 :Text;
}

struct TuningHistory {
  # Of one workload with one compiler.
  candidates @0 :List(Candidate);  # The rules first.
  seconds @1 :Float64;             # Of a launch with the rules.
}

struct RoundResult {
  history @0 :TuningHistory;
  ratio @1 :Float64;  # Of the schedule that kiln compile takes now.
  kept @2 :Bool;      # The round has made a record.
  seeds @3 :List(List(Departure));  # Of that schedule, and then of the records of its family.
  measured @4 :UInt32;
  faults @5 :List(Text);  # Why each candidate that was wrong, crashed or hung was dropped.
}

struct TuningRun {
  # How far one kiln tune has come, as its client tells it.
  struct Point {
    seconds @0 :Float64;
    speedup @1 :Float64;
  }
  id @0 :Text;  # The same whenever the kernels and the budget are.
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
      # Repeated until it is answered with a chunk: the RoundResult. With no candidates, it
      # measures only the rules and the record.
      id @0 :UInt64;
      compiler @1 :Text;
      priority @2 :UInt16;  # A Priority.
      workload @3 :Workload;
      candidates @4 :List(List(Departure));
    }
    note @5 :TuningRun;
    recall @6 :Text;      # The run with this id, as a chunk. Empty if there is none.
    get @7 :Text;         # The set of records that a build with this setting would get, as a chunk.
  }
}
