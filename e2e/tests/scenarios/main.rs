//! End-to-end tests. They share one lab, and each has a namespace and a controller of its own.
//!
//! A scenario costs an adoption and usually a release, so each feature has one or a few, which show that its parts are
//! connected. The rules of a release are tested case by case in `crates/release/src/decide/tests`.
//!
//! Use `eu-1` for a new scenario, unless it needs EndpointSlices or Traefik (`ap-1`), or the mutating guards (`us-1`).
//! Real Istio runs in `eu-1` and `us-1`.

mod accounts;
mod admission;
mod adoption;
mod agent_tunnel;
mod alerts;
mod autoscaling;
mod backends;
mod bad_input;
mod batches;
mod cluster_upgrades;
mod commands;
mod common;
mod compare;
mod config;
mod crashes;
mod credentials;
mod daemon_sets;
mod dashboard;
mod delivery;
mod destinations;
mod doctor;
mod drain;
mod drill;
mod election;
mod environments;
mod examples;
mod fail_safe;
mod failed_reads;
mod flux;
mod getting_started;
mod grafana;
mod groups;
mod guards;
mod habits;
mod hooks;
mod identity;
mod import;
mod in_waves;
mod inbox;
mod init;
mod install;
mod istio;
mod job_metrics;
mod karmada;
mod karmada_batches;
mod kruise;
mod kurator;
mod lab;
mod light;
mod lost_hub;
mod lost_members;
mod malformed;
mod member;
mod mesh_limits;
mod mesh_routes;
mod metric_options;
mod metric_stacks;
mod metrics;
mod no_router;
mod notifications;
mod on_call;
mod other_hubs;
mod own_routes;
mod pipeline;
mod plugins;
mod policy_engines;
mod preflight;
mod probes;
mod receiver;
mod related_objects;
mod release;
mod removal;
mod reporting;
mod roles;
mod routing;
mod schedule;
mod services;
mod shards;
mod sticky;
mod strategies;
mod sync_tools;
mod takeover;
mod template_library;
mod template_series;
mod templates;
mod tenancy;
mod terminal;
mod traefik;
mod undo;
mod unready;
mod unusable_series;
mod upgrade;

/// The lab runs in this process, and the system's allocator would take a sixth of its processor time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
