//! What `plan` and `check` print, for one cluster or for several.

use anyhow::Result;
use oplift_api::{Finding, text::some_of};
use oplift_core::{
    checks::gate::{AcceptableBlocks, Gate},
    external::survey::OperatorSummary,
    preview::{Preview, markdown_escaped},
};
use serde::Serialize;

use super::{
    Global,
    console::{self, or_dash},
    contexts::{self, Answer},
    gate,
    preview::PreviewArgs,
};

#[derive(Serialize)]
pub struct CheckReport {
    /// What the title calls the change.
    #[serde(skip)]
    pub name: String,
    /// For a survey, it has the findings of all operators too.
    #[serde(flatten)]
    pub preview: Preview,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operators: Option<Vec<OperatorSummary>>,
}

/// How reports are judged and shown.
pub struct Reporter {
    pub style: PreviewArgs,
    pub gate: Gate,
    pub acceptable_blocks: AcceptableBlocks,
}

/// A table, and the findings behind its rows under their headings.
#[derive(Default)]
struct Overview {
    rows: Vec<Vec<String>>,
    sections: Vec<(String, Preview)>,
}

impl CheckReport {
    pub fn new(name: &str, preview: Preview) -> Self {
        Self { name: name.into(), preview, operators: None }
    }

    /// `findings` are those about no one operator.
    pub fn survey(operators: Vec<OperatorSummary>, mut findings: Vec<Finding>) -> Self {
        findings.extend(operators.iter().flat_map(|it| it.preview.findings.clone()));
        let preview = Preview { findings, ..Preview::default() };
        Self { name: "the cluster".into(), preview, operators: Some(operators) }
    }

    fn head(&self) -> &'static [&'static str] {
        match self.operators {
            Some(_) => &["OPERATOR", "MANAGER", "VERSION", "NEWER", "SOURCE", "RESULT"],
            None => &["NAME", "FROM", "TO", "RESULT"],
        }
    }

    fn overview(&self) -> Overview {
        let Self { name, preview, operators } = self;
        let Some(operators) = operators else {
            let row = vec![
                name.clone(),
                or_dash(preview.from.as_ref()),
                or_dash(preview.path.last()),
                preview.tally(),
            ];
            return Overview { rows: vec![row], sections: vec![(name.clone(), preview.clone())] };
        };
        let mut overview = Overview::default();
        let mut rest = preview.clone();
        for operator in operators {
            overview.rows.push(row(operator));
            overview.sections.push((operator.to_string(), operator.preview.clone()));
            rest.findings.retain(|finding| !operator.preview.findings.contains(finding));
        }
        overview.sections.push((name.clone(), rest));
        overview
    }
}

fn row(operator: &OperatorSummary) -> Vec<String> {
    let OperatorSummary { manager, version, source, available, compatible, preview, .. } = operator;
    let unknown = || "unknown".to_owned();
    let newer = match (compatible.as_deref(), available) {
        (Some(versions @ [_, ..]), _) => some_of(versions),
        (_, Some(newest)) => newest.to_string(),
        _ if source.is_some() && preview.findings.is_empty() => "none".into(),
        _ => "-".into(),
    };
    let version = version.as_ref().map_or_else(unknown, ToString::to_string);
    let source = source.clone().unwrap_or_else(unknown);
    vec![operator.to_string(), manager.to_string(), version, newer, source, preview.tally()]
}

impl Reporter {
    /// Makes a report for each chosen context, and prints them.
    pub async fn run(
        &self,
        global: &Global,
        make: impl AsyncFn(&Global) -> Result<CheckReport>,
    ) -> Result<()> {
        if !global.has_several_contexts() {
            return self.print(make(global).await?);
        }
        let answers =
            contexts::ask_each(global, async |it: &Global| Ok(self.gated(make(it).await?))).await?;
        let reports = || answers.iter().filter_map(|it| it.value.as_ref());
        let findings = reports().flat_map(|it| it.preview.findings.clone()).collect();
        let all = Preview { findings, ..Preview::default() };
        self.style.output().print(&answers, || {
            let head =
                [&["CONTEXT"][..], reports().next().map_or(&["RESULT"][..], CheckReport::head)]
                    .concat();
            let verdict = match answers.iter().filter(|it| it.value.is_none()).count() {
                0 => all.tally(),
                missing => format!(
                    "{missing} of {} not checked. In the others: {}",
                    answers.len(),
                    all.tally()
                ),
            };
            self.layout(&head, &by_context(&answers, head.len()), &verdict)
        })?;
        let is_survey = reports().any(|it| it.operators.is_some());
        contexts::ensure_answered(answers)?;
        gate::ensure_passed(&self.gate, &all.findings, is_survey)
    }

    pub fn print(&self, report: CheckReport) -> Result<()> {
        let report = self.gated(report);
        let CheckReport { name, preview, operators } = &report;
        self.style.output().print(&report, || match operators {
            Some(_) => self.layout(report.head(), &report.overview(), &preview.tally()),
            None if self.style.is_markdown() => preview.to_markdown(name),
            None => preview.to_text(name),
        })?;
        gate::ensure_passed(&self.gate, &preview.findings, operators.is_some())
    }

    fn gated(&self, mut report: CheckReport) -> CheckReport {
        let of_operators = report.operators.iter_mut().flatten().map(|it| &mut it.preview);
        for preview in of_operators.chain([&mut report.preview]) {
            self.gate.accept(&mut preview.findings, self.acceptable_blocks);
            *preview = self.style.trimmed(std::mem::take(preview));
        }
        report
    }

    fn layout(
        &self,
        head: &[&str],
        Overview { rows, sections }: &Overview,
        verdict: &str,
    ) -> String {
        let head: Vec<String> = head.iter().map(ToString::to_string).collect();
        let sections = sections.iter().filter(|(_, preview)| !preview.findings.is_empty());
        if !self.style.is_markdown() {
            let section = |(title, preview): &(String, Preview)| {
                [format!("Findings for {title}:\n")]
                    .into_iter()
                    .chain(preview.findings_to_text())
                    .collect::<Vec<_>>()
            };
            let table = console::table([&head].into_iter().chain(rows));
            let blocks = [table].into_iter().chain(sections.flat_map(section));
            return blocks.chain([format!("{verdict}\n")]).collect::<Vec<_>>().join("\n");
        }
        let line = |cells: &Vec<String>| {
            format!(
                "| {} |\n",
                cells.iter().map(|it| markdown_escaped(it)).collect::<Vec<_>>().join(" | ")
            )
        };
        let mut page = format!("**{verdict}**\n\n{}{}|\n", line(&head), "|---".repeat(head.len()));
        page.extend(rows.iter().map(line));
        page.extend(sections.map(|(title, preview)| {
            format!("\n### {}\n{}", markdown_escaped(title), preview.findings_to_markdown())
        }));
        page
    }
}

/// One overview of all clusters, whose rows have this many cells.
fn by_context(answers: &[Answer<CheckReport>], columns: usize) -> Overview {
    let mut all = Overview::default();
    for answer in answers {
        let Overview { rows, sections } =
            answer.value.as_ref().map(CheckReport::overview).unwrap_or_default();
        let context = &answer.context;
        all.rows.extend(answer.rows(rows, columns - 1, "No operators"));
        all.sections
            .extend(sections.into_iter().map(|(title, it)| (format!("{title} in {context}"), it)));
    }
    all
}
