//! A budget's settings as `levee status` and `levee explain` print them.

use serde::{Serialize, Serializer};

use super::{
    BudgetSettings,
    table::{PREFIX, SETTINGS, Shown},
};

/// In JSON, an object with a key such as `minReady` for each setting.
#[derive(Debug, PartialEq, Eq)]
pub struct Options(Vec<ShownSetting>);

#[derive(Debug, PartialEq, Eq)]
struct ShownSetting {
    /// Such as `min-ready`.
    name: &'static str,
    value: Shown,
    is_default: bool,
}

impl From<&BudgetSettings> for Options {
    fn from(settings: &BudgetSettings) -> Self {
        let (defaults, mut options) = (BudgetSettings::default(), Vec::new());
        for setting in SETTINGS {
            let Some(show) = setting.show else { continue };
            let (name, value) = (setting.key.trim_start_matches(PREFIX), show(settings));
            options.push(ShownSetting { name, is_default: value == show(&defaults), value });
        }
        Self(options)
    }
}

impl Options {
    /// The settings that are not at their defaults, each as `name=value`.
    pub fn changed(&self) -> Vec<String> {
        let changed = self.0.iter().filter(|setting| !setting.is_default);
        changed.map(|setting| format!("{}={}", setting.name, as_annotation(&setting.value))).collect()
    }
}

impl Serialize for Options {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|setting| (camel_case(setting.name), &setting.value)))
    }
}

fn as_annotation(value: &Shown) -> String {
    match value {
        Shown::Word(word) => (*word).to_owned(),
        Shown::Flag(flag) => flag.to_string(),
        Shown::Text(text) => text.clone().unwrap_or_default(),
        Shown::List(items) => items.join(","),
    }
}

fn camel_case(name: &str) -> String {
    let (mut camel, mut begins_word) = (String::new(), false);
    for letter in name.chars() {
        if letter != '-' {
            camel.push(if begins_word { letter.to_ascii_uppercase() } else { letter });
        }
        begins_word = letter == '-';
    }
    camel
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_keeps_its_keys_their_order_and_their_types() {
        let settings = BudgetSettings {
            deadline: Some(std::time::Duration::from_secs(5400)),
            gang_key: vec!["a".into(), "b".into()],
            ..BudgetSettings::default()
        };
        let options = Options::from(&settings);
        assert_eq!(options.changed(), ["deadline=1h30m", "gang-key=a,b"]);
        let json = concat!(
            r#"{"unreadyPods":"always","rollouts":"paced","forcedDrains":"refuse","whenDown":"refuse","#,
            r#""exemptUsers":[],"surge":false,"#,
            r#""deadline":"1h30m","minReady":null,"gate":null,"gangKey":["a","b"],"shardKey":[],"window":null,"freeze":null}"#
        );
        assert_eq!(serde_json::to_string(&options).unwrap(), json);
    }
}
