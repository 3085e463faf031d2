//! Getting text through KubeRay's submitter unchanged.
//!
//! KubeRay pastes the entrypoint into a bash command. The kubelet expands `$(NAME)` and `$$` in
//! that command, bash splits it, and Ray joins the words again for a second shell: some releases
//! by POSIX rules, and others in double quotes, by those of Windows.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c)
}

fn quoted(word: &str) -> String {
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The words as a RayJob's `entrypoint`. A command that the shells could change travels as base64.
pub fn entrypoint(words: &[String]) -> String {
    let command = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    let survives =
        |word: &String| !word.is_empty() && word.chars().all(|c| is_plain(c) || c == ' ');
    if words.iter().all(survives) {
        return command;
    }
    // Without `hash`, a missing decoder would leave nothing to run, and the job would succeed.
    format!(
        "bash -c 'hash base64 && source <(echo {} | base64 -d)'",
        BASE64_STANDARD.encode(command)
    )
}

/// KubeRay puts the environment in bash's double quotes, where `$` and backticks are still code.
/// No backslash reaches bash alone, so each is replaced by a command that prints it.
pub fn protect_runtime_env(value: &mut Value) {
    let protect = |text: &str| -> String {
        let printed = |c: char| match c {
            '$' | '`' => format!("$(echo {} | base64 -d)", BASE64_STANDARD.encode([c as u8])),
            _ => c.to_string(),
        };
        text.chars().map(printed).collect()
    };
    match value {
        Value::String(text) => *text = protect(text),
        Value::Array(items) => items.iter_mut().for_each(protect_runtime_env),
        Value::Object(fields) => {
            for (key, mut value) in std::mem::take(fields) {
                protect_runtime_env(&mut value);
                fields.insert(protect(&key), value);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use serde_json::json;

    use super::*;

    /// The words that bash makes of `text`, after the kubelet has had its turn.
    fn through_bash(command: &str) -> Vec<String> {
        assert!(!command.contains("$$") && !command.contains("$(HOME)"), "{command}");
        let output = Command::new("bash").args(["-ce", command]).output().unwrap();
        String::from_utf8(output.stdout)
            .unwrap()
            .split_terminator('\0')
            .map(str::to_owned)
            .collect()
    }

    #[test]
    fn arguments_arrive_as_typed_under_either_way_of_joining() {
        let awkward = [
            "", "a b", "it's", "\"q\"", "$HOME", "$(HOME)", "$$", "`id`", "a\\", "x\ny", "*", ";",
            "é", "--", "~", "#",
        ];
        let in_double_quotes =
            |word: &str| if word.contains(' ') { format!("\"{word}\"") } else { word.to_owned() };
        for arguments in awkward.chunks(1).chain([&awkward[..]]) {
            let words: Vec<String> =
                ["printf", r"%s\0"].iter().chain(arguments).map(|&word| word.to_owned()).collect();
            let received = through_bash(&format!(r"printf '%s\0' {}", entrypoint(&words)));
            for join in [quoted, in_double_quotes] {
                let joined = received.iter().map(|word| join(word)).collect::<Vec<_>>().join(" ");
                assert_eq!(through_bash(&joined), arguments);
            }
        }
    }

    #[test]
    fn a_command_that_cannot_be_decoded_fails() {
        let command =
            entrypoint(&["true".to_owned(), "$".to_owned()]).replace("base64", "no-such-decoder");
        assert!(!Command::new("bash").args(["-c", &command]).output().unwrap().status.success());
    }

    #[test]
    fn an_ordinary_command_stays_readable() {
        let words = ["python", "train.py", "--lr=0.1", "two words"].map(String::from);
        assert_eq!(entrypoint(&words), "python train.py --lr=0.1 'two words'");
    }

    #[test]
    fn the_runtime_environment_stays_text() {
        let env = json!({"env_vars": {"A": "${PATH}:$$ `id` $(HOME) \\$x \"q\"", "$B": "\n"}, "pip": ["$x"]});
        let mut protected = env.clone();
        protect_runtime_env(&mut protected);
        let received = through_bash(&format!("printf %s {}", json!(protected.to_string())));
        assert_eq!(serde_json::from_str::<Value>(&received[0]).unwrap(), env);
    }
}
