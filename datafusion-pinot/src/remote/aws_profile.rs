//! The keys, region and endpoint of a profile in `~/.aws`, which `object_store` does not read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ini::Ini;

/// From a profile's keys to `object_store`'s.
const KEYS: [(&str, &str); 5] = [
    ("aws_access_key_id", "aws_access_key_id"),
    ("aws_secret_access_key", "aws_secret_access_key"),
    ("aws_session_token", "aws_session_token"),
    ("region", "aws_default_region"),
    ("endpoint_url", "aws_endpoint"),
];

/// Adds what the profile sets and `settings`, which holds the lower-cased environment, does not.
pub(super) fn apply(settings: &mut BTreeMap<String, String>) -> Result<(), String> {
    let chosen = settings.get("aws_profile").cloned();
    let name = chosen.as_deref().unwrap_or("default");
    let config_section = if name == "default" { name.to_owned() } else { format!("profile {name}") };
    let (mut profile, mut exists) = (BTreeMap::new(), false);
    for (setting, file, section) in
        [("aws_config_file", "config", config_section.as_str()), ("aws_shared_credentials_file", "credentials", name)]
    {
        let path = settings.get(setting).map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".aws").join(file)));
        let Some(path) = path.filter(|path| path.exists()) else { continue };
        // The parser's message could quote a key.
        let ini = Ini::load_from_file_noescape(&path)
            .map_err(|_| format!("{} cannot be read as an AWS settings file", path.display()))?;
        exists |= ini.section(Some(section)).is_some();
        profile.extend(
            ini.section(Some(section)).into_iter().flatten().map(|(key, value)| (key.to_lowercase(), value.to_owned())),
        );
    }
    if chosen.is_some() && !exists {
        return Err(format!("there is no AWS profile {name:?}"));
    }
    let has_keys = settings.contains_key("aws_access_key_id");
    // Going on would act as some other identity than the one that the profile names.
    if let Some(key) = ["role_arn", "sso_session", "sso_start_url", "credential_process"]
        .iter()
        .find(|key| !has_keys && profile.contains_key(**key))
    {
        return Err(format!(
            "the AWS profile {name:?} uses {key}: run `eval \"$(aws configure export-credentials --format env)\"` first"
        ));
    }
    for (from, to) in KEYS.into_iter().filter(|(from, _)| !(has_keys && from.starts_with("aws_"))) {
        if let Some(value) = profile.remove(from) {
            settings.entry(to.to_owned()).or_insert(value);
        }
    }
    Ok(())
}
