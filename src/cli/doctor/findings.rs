//! What the checks have found.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Ok,
    Fault,
    /// rayquota works all the same.
    Warning,
    /// The check, or a part of it, could not be made.
    Unknown,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub result: Verdict,
    pub message: String,
}

#[derive(Default, Serialize)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter()
    }

    pub fn has_fault(&self) -> bool {
        self.iter().any(|finding| finding.result == Verdict::Fault)
    }

    pub fn faults(&mut self, check: &'static str, messages: impl IntoIterator<Item = String>) {
        for message in messages {
            self.add(check, Verdict::Fault, message);
        }
    }

    pub fn warning(&mut self, check: &'static str, message: impl ToString) {
        self.add(check, Verdict::Warning, message.to_string());
    }

    pub fn unknown(&mut self, check: &'static str, why: impl ToString) {
        self.add(check, Verdict::Unknown, why.to_string());
    }

    /// The only way to an `ok`, which a check gets only if it has found nothing else so far.
    pub fn conclude(&mut self, check: &'static str, all_well: &str) {
        if self.iter().all(|finding| finding.check != check) {
            self.add(check, Verdict::Ok, all_well.to_owned());
        }
    }

    fn add(&mut self, check: &'static str, result: Verdict, message: String) {
        self.0.push(Finding { check, result, message });
    }
}
