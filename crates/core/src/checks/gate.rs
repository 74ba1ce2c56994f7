//! Decides whether findings fail a command.

use oplift_api::{Finding, Severity};

#[derive(Debug, Clone)]
pub struct Gate {
    /// The mildest severity that fails. A block is graver than an unchecked finding, and that is
    /// graver than a warning.
    pub fail_on: Severity,
    pub accepted: Vec<String>,
}

/// Which blocks an acceptance lifts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AcceptableBlocks {
    /// Another tool makes the change, and the user may have dealt with any problem in another way.
    Any,
    /// oplift makes the change, and must be able to finish it.
    OnlyAcceptable,
}

impl Gate {
    pub fn accept(&self, findings: &mut [Finding], acceptable_blocks: AcceptableBlocks) {
        for finding in findings.iter_mut().filter(|it| self.accepted.contains(&it.id)) {
            if finding.severity != Severity::Block {
                finding.accepted = true;
            } else if acceptable_blocks == AcceptableBlocks::Any || finding.is_acceptable() {
                (finding.severity, finding.accepted) = (Severity::Warn, true);
            }
        }
        findings.sort_by_key(|finding| (finding.severity, !finding.accepted));
    }

    /// The severity of the gravest finding that fails, if one does.
    pub fn failure(&self, findings: &[Finding]) -> Option<Severity> {
        let open = findings.iter().filter(|it| !it.accepted).map(|it| it.severity);
        open.filter(|it| gravity(*it) >= gravity(self.fail_on)).max_by_key(|it| gravity(*it))
    }
}

fn gravity(severity: Severity) -> u8 {
    match severity {
        Severity::Warn => 0,
        Severity::Unchecked => 1,
        Severity::Block => 2,
    }
}

#[cfg(test)]
mod tests {
    use Severity::{Block, Unchecked, Warn};
    use oplift_api::Check;

    use super::*;

    #[test]
    fn each_level_fails_on_itself_and_what_is_graver() {
        let findings = [
            Check::Rights.warn(&"a", ""),
            Check::DryRun.unchecked(&"a", ""),
            Check::DryRun.block(&"b", ""),
        ];
        let failure =
            |fail_on, count| Gate { fail_on, accepted: vec![] }.failure(&findings[..count]);
        assert_eq!([1, 2, 3].map(|count| failure(Block, count)), [None, None, Some(Block)]);
        assert_eq!([1, 2].map(|count| failure(Unchecked, count)), [None, Some(Unchecked)]);
        assert_eq!([0, 1].map(|count| failure(Warn, count)), [None, Some(Warn)]);
    }

    #[test]
    fn a_change_that_oplift_could_not_finish_cannot_be_accepted() {
        let findings = [Check::ErasedField.block(&"a", ""), Check::DryRun.block(&"a", "")];
        let gate =
            Gate { fail_on: Warn, accepted: findings.iter().map(|it| it.id.clone()).collect() };
        for (acceptable_blocks, failure) in
            [(AcceptableBlocks::Any, None), (AcceptableBlocks::OnlyAcceptable, Some(Block))]
        {
            let mut findings = findings.clone();
            gate.accept(&mut findings, acceptable_blocks);
            assert_eq!(gate.failure(&findings), failure);
        }
    }
}
