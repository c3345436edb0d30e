# Messages between clients, workers and the coordinator. One ZeroMQ frame holds one message.
@0xe5918f3bc27d40a6;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("kiln::schema");

const protocolVersion :UInt16 = 1;

enum JobKind { plan @0; compile @1; link @2; }

struct Outcome {
  union {
    result @0 :Data;
    failure :group {
      kind @1 :UInt8;  # An ErrorKind.
      message @2 :Text;
    }
  }
}

struct ToCoordinator {
  version @0 :UInt16;
  union {
    ping @1 :Void;
    submit :group {
      ticket @2 :UInt64;  # The client's name for this model.
      compiler @3 :Text;  # Only workers with this identity may take its jobs.
      job @4 :Data;       # A canonical PlanJob.
    }
    heartbeat :group {
      # Says all that the coordinator knows of a worker, so that a new coordinator needs no more.
      compiler @5 :Text;
      lease @6 :UInt64;  # The job in hand, or 0.
    }
    finished :group {
      lease @7 :UInt64;
      outcome @8 :Outcome;
    }
    workerLost :group {
      worker @9 :Text;
      cause @10 :Text;  # Empty if it was stopped on purpose, which is not held against its job.
    }
  }
}

struct FromCoordinator {
  struct KernelDone {
    key @0 :Data;
    compiled @1 :Bool;  # Built for this client, rather than found or shared.
  }
  version @0 :UInt16;
  incarnation @1 :UInt64;  # Changes when another process takes the store over.
  union {
    pong @2 :Void;
    progress :group {
      ticket @3 :UInt64;
      kernelsLeft @4 :UInt32;
      done @5 :List(KernelDone);
      log @6 :Text;
    }
    built :group {
      ticket @7 :UInt64;
      outcome @8 :Outcome;  # A Manifest.
    }
    job :group {
      lease @9 :UInt64;
      kind @10 :JobKind;
      input @11 :Data;
    }
    abort @12 :UInt64;  # This lease has run too long: exit.
  }
}
