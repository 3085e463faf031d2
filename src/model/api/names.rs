//! Kubernetes' rules for names and labels.

/// Accepts a name such as `my-name`.
pub fn is_dns_label(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    has_ordinary_ends(name) && name.len() <= 63 && name.bytes().all(is_allowed)
}

/// Accepts a name such as `example.com`.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_label)
}

/// Accepts a value such as `My_Value.1`, but not an empty one.
pub fn is_label_value(value: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    has_ordinary_ends(value) && value.len() <= 63 && value.bytes().all(is_allowed)
}

/// Accepts a key such as `rack` or `example.com/rack`.
pub fn is_label_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_value(name),
        None => is_label_value(key),
    }
}

fn has_ordinary_ends(name: &str) -> bool {
    let is_ordinary = |end: char| end.is_ascii_alphanumeric();
    name.starts_with(is_ordinary) && name.ends_with(is_ordinary)
}
