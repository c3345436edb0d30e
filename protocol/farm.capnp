# Messages between clients, workers and the coordinator. docs/formats.md says how they travel.
@0xe5918f3bc27d40a6;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("kiln::schema");

const protocolVersion :UInt16 = 1;

enum JobKind { plan @0; compile @1; link @2; }
enum Priority { low @0; normal @1; high @2; }
enum Role { reader @0; submitter @1; worker @2; admin @3; }

struct Failure {
  kind @0 :UInt8;  # An ErrorKind.
  message @1 :Text;
}

struct Outcome {
  union {
    result @0 :Data;
    failure @1 :Failure;
  }
}

struct BuildSettings {
  compiler @0 :Text;  # Only workers with this identity may take its jobs.
  priority @1 :Priority;
  size @2 :UInt32;    # Its models are numbered from 0 to this.
  kept @3 :Bool;      # It outlives its client, so its models bring their weights.
}

struct ModelLabel {
  name @0 :Text;
  target @1 :Text;
  source @2 :Text;  # The file, as the submitter named it.
  bundle @3 :Text;  # Where its bundle goes, under the folder that is given to `kiln wait`.
  unsupportedOps @4 :List(Text);
}

struct WeightList {
  struct Weight {
    elementType @0 :UInt8;
    shape @1 :List(Int64);
    chunks @2 :List(Data);  # The digests of its bytes, in order.
  }
  weights @0 :List(Weight);
}

struct Span {
  # One try of one job.
  kind @0 :JobKind;
  key @1 :Data;
  worker @2 :Text;
  start @3 :Int64;  # Microseconds since 1970.
  duration @4 :Int64;
  failure @5 :Text;
}

struct ModelResult {
  struct Kernel {
    key @0 :Data;
    compiled @1 :Bool;  # Built for this model, rather than found or shared.
  }
  index @0 :UInt32;
  label @1 :ModelLabel;
  failure @2 :Failure;    # Absent if it has a manifest.
  artifact @3 :Data;      # The key of its manifest, or of a reproducer of its failure, or empty.
  kernels @4 :List(Kernel);
  spans @5 :List(Span);
  log @6 :Text;           # What the diagnostics printed.
}

struct Reproducer {
  # A job that failed, as a file for `kiln replay`.
  const formatVersion :UInt16 = 1;
  version @0 :UInt16;
  compiler @1 :Text;
  kind @2 :JobKind;
  input @3 :Data;
  failure @4 :Text;
}

struct BuildStatus {
  enum State { uploading @0; running @1; finished @2; cancelled @3; }
  id @0 :Text;
  team @1 :Text;
  settings @2 :BuildSettings;
  state @3 :State;
  created @4 :Int64;  # Microseconds since 1970.
  ended @5 :Int64;
  expires @6 :Int64;
  succeeded @7 :UInt32;
  failed @8 :UInt32;
  kernelsDone @9 :UInt64;  # Of the models that are under way.
  kernelsLeft @10 :UInt64;
  obstacle @11 :Text;      # Why it cannot go on, or empty.
}

struct Abilities {
  compiler @0 :Text;
  targets @1 :List(Text);
  hardware @2 :Text;
  host @3 :Text;
}

struct Key {
  name @0 :Text;
  role @1 :Role;
  team @2 :Text;
  publicKey @3 :Text;  # In Z85.
  revoked @4 :Bool;
}

struct BuildRequest {
  id @0 :Text;
  union {
    open @1 :BuildSettings;
    missing @2 :List(Data);  # Which of these chunks must be uploaded? The build holds the rest.
    upload @3 :Data;
    add :group {
      index @4 :UInt32;
      label @5 :ModelLabel;
      weights @6 :WeightList;
      union {
        job @7 :Data;         # A canonical PlanJob.
        failure @8 :Failure;  # The client could not read it.
      }
    }
    again :group {
      # Adds a model of a kept build, with the job and the weights that it had there.
      index @9 :UInt32;
      build @10 :Text;
      model @11 :UInt32;
    }
    seal @12 :Void;  # Answered when the whole build is on disk.
    cancel @13 :Void;
    forget @14 :Void;
    watch :group {
      # From the last Progress, or 0.
      epoch @15 :UInt64;
      cursor @16 :UInt64;
    }
    fetch @17 :UInt32;  # The artifact of this model.
    download @18 :Data;
    labels @19 :UInt32;  # Of some models, from this one on.
  }
}

struct AdminRequest {
  union {
    stats @0 :Void;
    verify @1 :Data;  # One slice, from the last one's `next`.
    collect :group {
      limit @2 :UInt64;  # Just for now.
    }
    limit :group {
      team @3 :Text;     # Empty for the whole store.
      bytes @4 :UInt64;  # 0 for none.
    }
    purge @5 :Text;  # The name of a key.
    snapshot @6 :Void;
    addKey @7 :Key;
    listKeys @8 :Void;
    revokeKey @9 :Text;
  }
}

struct ToCoordinator {
  call @0 :UInt64;  # Comes back in the answer. With 0, only a refusal is answered.
  team @1 :Text;    # An admin may act for any. Empty means the key's own.
  union {
    ping @2 :Void;
    build @3 :BuildRequest;
    overview @4 :Void;
    admin @5 :AdminRequest;
    heartbeat :group {
      # Says all that the coordinator knows of a worker, so that a new coordinator needs no more.
      abilities @6 :Abilities;
      lease @7 :UInt64;    # The latest job in hand, or 0.
      receiving @8 :Bool;  # A long message is on its way in.
    }
    finished :group {
      lease @9 :UInt64;
      outcome @10 :Outcome;
    }
    workerLost :group {
      worker @11 :Text;
      cause @12 :Text;  # Empty if it left on purpose, which is not held against its job.
    }
  }
}

struct Progress {
  status @0 :BuildStatus;
  results @1 :List(ModelResult);  # A model that was built again comes again.
  epoch @2 :UInt64;
  cursor @3 :UInt64;
  more @4 :Bool;
}

struct Overview {
  struct Workers {
    abilities @0 :Abilities;
    count @1 :UInt32;
    busy @2 :UInt32;
  }
  builds @0 :List(BuildStatus);
  workers @1 :List(Workers);
}

struct StoreStats {
  struct Usage {
    team @0 :Text;
    entries @1 :UInt64;
    bytes @2 :UInt64;
    limit @3 :UInt64;
  }
  total @0 :Usage;
  teams @1 :List(Usage);
  diskBytes @2 :UInt64;
  reclaiming @3 :Bool;
}

struct FromCoordinator {
  call @0 :UInt64;
  union {
    done @1 :Void;
    failure @2 :Failure;
    unknownBuild @3 :Text;
    news @4 :Void;  # Unasked: a model has ended. It also finds out whether the peer is there.
    job :group {
      lease @5 :UInt64;
      kind @6 :JobKind;
      input @7 :Data;
      milliseconds @8 :UInt64;  # How long it may run.
    }
    missing @9 :List(Data);
    progress @10 :Progress;
    fetched :group {
      artifact @11 :Data;  # Empty if it was lost, and the model is being built again.
      weights @12 :WeightList;
      key @24 :Data;       # Of the artifact.
    }
    labels @25 :List(ModelLabel);
    chunk @13 :Data;
    overview @14 :Overview;
    stats @15 :StoreStats;
    verified :group {
      entries @16 :UInt64;
      faults @17 :List(Text);  # Each is mended.
      next @18 :Data;          # Empty at the end.
    }
    removed :group {
      entries @19 :UInt64;
      bytes @20 :UInt64;
    }
    snapshot @21 :Text;  # A folder in the store's.
    keys :group {
      farm @22 :Text;  # The coordinator's public key.
      all @23 :List(Key);
    }
  }
}
