#include "coordinator/http/prometheus_text.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <ctime>

#include "protocol/schema/wire.h"

namespace kiln::coordinator {
namespace {

using prometheus::MetricType;

class Families {
 public:
  prometheus::ClientMetric& Add(MetricType type, const std::string& name, const std::string& help,
                                double value) {
    if (all_.empty() || all_.back().name != name) all_.push_back({name, help, type});
    prometheus::ClientMetric& metric = all_.back().metric.emplace_back();
    metric.counter.value = metric.gauge.value = value;
    return metric;
  }
  std::string Text() const { return prometheus::TextSerializer().Serialize(all_); }

 private:
  std::vector<prometheus::MetricFamily> all_;
};

}  // namespace

std::string PrometheusText(const Metrics& metrics) {
  Families families;
  const auto gauge = [&](const char* name, const char* help, uint64_t value) {
    families.Add(MetricType::Gauge, name, help, static_cast<double>(value));
  };
  const auto counter = [&](const char* name, const char* help,
                           uint64_t value) -> prometheus::ClientMetric& {
    return families.Add(MetricType::Counter, name, help, static_cast<double>(value));
  };
  gauge("kiln_healthy", "1 unless /health reports trouble.", metrics.trouble.empty() ? 1 : 0);
  gauge("kiln_leader", "1 unless this coordinator is a standby.", metrics.leads ? 1 : 0);
  gauge("kiln_epoch", "The epoch of its lease, or 0.", metrics.epoch);
  for (const auto& [engine, is_up] :
       {std::pair("database", metrics.database_is_up), {"bucket", metrics.bucket_is_up}}) {
    if (!is_up) continue;
    families
        .Add(MetricType::Gauge, "kiln_engine_up", "1 unless the engine is away.", *is_up ? 1 : 0)
        .label = {{"engine", engine}};
  }
  gauge("kiln_entries_unwritten", "Entries that wait to be written to the bucket.",
        metrics.entries_unwritten);
  gauge("kiln_jobs_waiting", "Jobs that wait for a worker.", metrics.jobs_waiting);
  gauge("kiln_jobs_running", "Jobs that a worker holds.", metrics.jobs_running);
  gauge("kiln_workers", "Worker processes.", metrics.workers);
  gauge("kiln_builds_running", "Builds that have not ended.", metrics.builds_running);
  gauge("kiln_models_left", "Their models that have not ended.", metrics.models_left);
  gauge("kiln_store_entries", "Entries in the store.", metrics.store_entries);
  gauge("kiln_store_bytes", "Their size before compression.", metrics.store_bytes);
  gauge("kiln_store_free_bytes", "Free space on the store's disk.", metrics.store_free_bytes);
  gauge("kiln_store_faults", "Damage that kiln store verify has not reported yet.",
        metrics.store_faults);
  gauge("kiln_store_losses", "Bundles of tags and models of builds that are lost.",
        metrics.store_losses);
  gauge("kiln_last_backup_timestamp_seconds", "When the last whole backup was made, or 0.",
        metrics.backed_up);
  gauge("kiln_hosts_quarantined", "Hosts that have workers in quarantine.",
        std::ranges::count_if(metrics.hosts, [](auto& host) { return !host.quarantine.empty(); }));
  for (const Metrics::Host& host : metrics.hosts) {
    if (host.quarantine.empty()) continue;
    families.Add(MetricType::Gauge, "kiln_host_quarantined", "1 for each such host.", 1).label = {
        {"host", host.name}, {"reason", host.quarantine}};
  }
  for (const Metrics::Host& host : metrics.hosts) {
    counter("kiln_host_tries_failed_total", "Failed tries, by host.", host.tries_failed).label = {
        {"host", host.name}};
  }
  for (size_t kind = 0; kind < metrics.jobs_started.size(); ++kind) {
    counter("kiln_jobs_started_total", "Tries handed to workers.", metrics.jobs_started[kind])
        .label = {{"kind", protocol::NameOf(static_cast<schema::JobKind>(kind))}};
  }
  counter("kiln_tries_failed_total", "Tries that crashed, hung or were lost.",
          metrics.tries_failed);
  counter("kiln_requests_refused_total", "Messages answered with an error.",
          metrics.requests_refused);
  counter("kiln_received_bytes_total", "The size of all messages received.",
          metrics.bytes_received);
  counter("kiln_sent_bytes_total", "The size of all messages sent.", metrics.bytes_sent);
  families.Add(MetricType::Counter, "process_cpu_seconds_total",
               "CPU time of all the coordinator's threads.",
               static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  return families.Text();
}

}  // namespace kiln::coordinator
