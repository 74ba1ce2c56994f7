//! The flags of `helm upgrade`, from Helm 3 and 4, so that a user has to change only the command.

use std::{env, ffi::OsString, path::PathBuf};

use anyhow::Result;
use clap::{Arg, ArgAction, builder::BoolishValueParser};
use oplift_api::GoDuration;
use oplift_core::external::{
    CrdPolicy, Method, Tool,
    chart::{ChartRelease, InstallOptions, ValueReuse},
};
use oplift_format::chart::Values;

use crate::{
    cli::{Global, chart::ValueFlags, options::dns_label},
    client::{KubeconfigChoice, Overrides},
};

const HEADING: &str = "Options of `helm upgrade`";

/// These change nothing that is checked.
const IGNORED_SWITCHES: &str = "atomic cleanup-on-fail debug dependency-update disable-openapi-validation \
    enable-dns hide-notes hide-secret recreate-pods render-subchart-notes rollback-on-failure wait wait-for-jobs";
const IGNORED_SETTINGS: &str =
    "burst-limit color colour content-cache description history-max labels post-renderer-args qps";

#[derive(clap::Args)]
#[command(next_help_heading = HEADING, mut_args = as_in_go, args = ignored())]
#[command(mut_arg("values", |values| values.short('f')))]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct HelmFlags {
    /// The release's namespace, or that of manifests which name none. The default is the context's
    #[arg(short, long, value_name = "NS", env = "HELM_NAMESPACE", hide_env = true, value_parser = dns_label)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub values: ValueFlags,
    /// Merge the given values over the installed ones, and keep the old chart's defaults
    #[arg(long)]
    reuse_values: bool,
    /// The same, with the new chart's defaults
    #[arg(long)]
    reset_then_reuse_values: bool,
    /// Use only the given values, even if there are none
    #[arg(long)]
    reset_values: bool,
    /// If there is no such release, check its install
    #[arg(short, long)]
    install: bool,
    /// With --install: the namespace is created
    #[arg(long)]
    create_namespace: bool,
    /// With --install: crds/ is left out
    #[arg(long)]
    skip_crds: bool,
    /// Hooks are left out
    #[arg(long)]
    no_hooks: bool,
    /// Values are not validated against the chart's schema
    #[arg(long)]
    skip_schema_validation: bool,
    /// Objects that are not the release's are taken over
    #[arg(long)]
    take_ownership: bool,
    /// Whether objects are applied server-side
    #[arg(long, value_parser = ["auto", "true", "false"], default_value = "auto", value_name = "MODE")]
    server_side: String,
    /// Fields that others have changed are taken back
    #[arg(long)]
    force_conflicts: bool,
    /// Objects are replaced instead of patched
    #[arg(long, visible_alias = "force")]
    force_replace: bool,
    /// It is not run, and is reported as unchecked
    #[arg(long, value_name = "NAME")]
    post_renderer: Option<String>,
    /// For `upgrade-crds`: show what would happen, and change nothing
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    dry_run: Option<String>,
    /// For `upgrade-crds`: how long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub timeout: GoDuration,

    /// The chart repository that has the chart
    #[arg(long, value_name = "URL")]
    pub repo: Option<String>,
    /// The chart's version, or a range. The default is the newest
    #[arg(long)]
    version: Option<String>,
    /// Take pre-releases too
    #[arg(long)]
    devel: bool,
    /// The login for the repository
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// Its password
    #[arg(long)]
    password: Option<String>,
    #[arg(long, hide = true)]
    pass_credentials: bool,
    #[arg(long, hide = true)]
    cert_file: Option<PathBuf>,
    #[arg(long, hide = true)]
    key_file: Option<PathBuf>,
    #[arg(long, hide = true)]
    insecure_skip_tls_verify: bool,
    #[arg(long, hide = true)]
    verify: bool,
    #[arg(long, hide = true)]
    keyring: Option<PathBuf>,
    #[arg(long, hide = true)]
    registry_config: Option<PathBuf>,
    #[arg(long, hide = true)]
    repository_cache: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub repository_config: Option<PathBuf>,

    #[arg(long, hide = true)]
    kube_apiserver: Option<String>,
    #[arg(long, hide = true)]
    kube_ca_file: Option<String>,
    #[arg(long, hide = true)]
    kube_tls_server_name: Option<String>,
    #[arg(long, hide = true)]
    kube_insecure_skip_tls_verify: bool,
}

/// Go's switches also take `=true` and `=false`.
fn as_in_go(flag: Arg) -> Arg {
    if flag.get_help_heading() != Some(HEADING) || !matches!(flag.get_action(), ArgAction::SetTrue)
    {
        return flag;
    }
    let flag =
        flag.action(ArgAction::Set).value_parser(BoolishValueParser::new()).value_name("BOOL");
    let flag = flag.num_args(0..=1).require_equals(true).default_missing_value("true");
    flag.default_value("false").hide_default_value(true).hide_possible_values(true)
}

fn ignored() -> impl Iterator<Item = Arg> {
    let flag = |name| Arg::new(name).long(name).action(ArgAction::Append).hide(true);
    let switches =
        IGNORED_SWITCHES.split(' ').map(move |it| flag(it).num_args(0..=1).require_equals(true));
    let settings = IGNORED_SETTINGS
        .split(' ')
        .map(move |it| flag(it).allow_hyphen_values(true).short((it == "labels").then_some('l')));
    switches.chain(settings)
}

impl HelmFlags {
    pub fn is_dry_run(&self) -> bool {
        self.dry_run.as_deref().is_some_and(|mode| !matches!(mode, "none" | "false"))
    }

    /// Helm hands its global flags to a plugin as variables.
    pub fn cluster(&self) -> KubeconfigChoice {
        let variable = |name| env::var(format!("HELM_KUBE{name}")).ok().filter(|it| !it.is_empty());
        let groups = variable("ASGROUPS").unwrap_or_default();
        KubeconfigChoice {
            path: None,
            context: variable("CONTEXT"),
            overrides: Overrides {
                server: self.kube_apiserver.clone().or_else(|| variable("APISERVER")),
                tls_server_name: self
                    .kube_tls_server_name
                    .clone()
                    .or_else(|| variable("TLS_SERVER_NAME")),
                ca_file: self.kube_ca_file.clone().or_else(|| variable("CAFILE")),
                skips_tls_verify: self.kube_insecure_skip_tls_verify
                    || variable("INSECURE_SKIP_TLS_VERIFY").is_some_and(|it| it == "true"),
                token: variable("TOKEN"),
                user: variable("ASUSER"),
                groups: groups.split_terminator(',').map(Into::into).collect(),
            },
        }
    }

    /// The flags that `helm pull` shares.
    pub fn for_pull(&self, global: &Global) -> Vec<OsString> {
        let switches = [
            ("--devel", self.devel),
            ("--pass-credentials", self.pass_credentials),
            ("--verify", self.verify),
            ("--insecure-skip-tls-verify", self.insecure_skip_tls_verify || global.skip_tls_verify),
            ("--plain-http", global.plain_http),
        ];
        let texts = [
            ("--repo", &self.repo),
            ("--version", &self.version),
            ("--username", &self.username),
            ("--password", &self.password),
        ];
        let paths = [
            ("--ca-file", &global.ca_file),
            ("--cert-file", &self.cert_file),
            ("--key-file", &self.key_file),
            ("--keyring", &self.keyring),
            ("--registry-config", &self.registry_config),
            ("--repository-cache", &self.repository_cache),
            ("--repository-config", &self.repository_config),
        ];
        let switches =
            switches.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag.into());
        let texts =
            texts.into_iter().filter_map(|(flag, it)| Some([flag.into(), it.as_ref()?.into()]));
        let paths =
            paths.into_iter().filter_map(|(flag, it)| Some([flag.into(), it.as_ref()?.into()]));
        switches.chain(texts.chain(paths).flatten()).collect()
    }

    /// Its namespace is still to be set, since that may depend on the context. Helm 3 cannot apply server-side.
    pub fn release(&self, name: &str, is_helm_3: bool) -> Result<ChartRelease> {
        let mut release = ChartRelease::new(Tool::Helm, name, "");
        release.values =
            self.values.read_with(if is_helm_3 { Values::parse_first } else { Values::parse })?;
        release.value_reuse =
            match (self.reset_values, self.reuse_values, self.reset_then_reuse_values) {
                (true, ..) => ValueReuse::Reset,
                (_, true, _) => ValueReuse::Reuse,
                (.., true) => ValueReuse::ResetThenReuse,
                _ => ValueReuse::UnlessGiven,
            };
        release.rules.method = match self.server_side.as_str() {
            _ if self.force_replace => Method::Replace,
            "true" => Method::ServerSide,
            "auto" if !is_helm_3 => Method::AsBefore,
            _ => Method::ClientSide,
        };
        release.install = self.install.then_some(InstallOptions {
            untemplated_crds: match release.rules.method {
                _ if self.skip_crds => CrdPolicy::Skip,
                // A server-side apply does not notice that a CRD exists.
                Method::ServerSide | Method::AsBefore => CrdPolicy::Apply,
                _ => CrdPolicy::Create,
            },
            creates_namespace: self.create_namespace,
        });
        release.rules.forces_conflicts = self.force_conflicts;
        release.rules.takes_ownership = self.take_ownership;
        (release.runs_hooks, release.skips_schema) = (!self.no_hooks, self.skip_schema_validation);
        if self.post_renderer.is_some() {
            release.note_unchecked(
                "its post-renderer was not run, so the findings are for the chart's own objects",
            );
        }
        Ok(release)
    }
}
