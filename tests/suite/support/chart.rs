//! A small Helm chart for tests to vary: the widget operator, with its CRD in `crds/`.

use std::{collections::BTreeMap, fs};

use super::{TestEnv, Widget};

#[derive(Debug, Clone)]
pub struct Chart {
    directory: String,
    files: BTreeMap<String, String>,
}

impl Chart {
    /// Install it into `<package>-system`.
    pub fn new(widget: &Widget) -> Self {
        let Widget { package, version, crd, deployment, role, others, .. } = widget;
        let objects: Vec<String> = [deployment, role]
            .into_iter()
            .chain(others)
            .map(|it| format!("---\n{it:#}\n"))
            .collect();
        let files = [
            (
                "Chart.yaml",
                format!(
                    "{{apiVersion: v2, name: {package}, version: {version}, appVersion: {version}}}"
                ),
            ),
            ("crds/crd.yaml", format!("{crd:#}")),
            ("templates/operator.yaml", objects.concat()),
        ];
        Self {
            directory: format!("{package}-{version}"),
            files: files.map(|(path, text)| (path.into(), text)).into(),
        }
    }

    pub fn file(mut self, path: &str, text: &str) -> Self {
        self.files.insert(path.into(), text.into());
        self
    }

    pub fn without(mut self, path: &str) -> Self {
        self.files.remove(path).unwrap();
        self
    }

    /// Moves the CRD from `crds/` to the templates.
    pub fn templated(mut self) -> Self {
        let crd = self.files.remove("crds/crd.yaml").unwrap();
        self.file("templates/crd.yaml", &crd)
    }

    /// A ConfigMap whose keys have these template expressions as their values.
    pub fn config_map(self, name: &str, expressions: &[(&str, &str)]) -> Self {
        let line = |(key, expression): &(&str, &str)| {
            format!("  {key}: {{{{ {expression} | toString | quote }}}}\n")
        };
        let data: String = expressions.iter().map(line).collect();
        let text =
            format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n{data}");
        self.file(&format!("templates/{name}.yaml"), &text)
    }

    /// A Job that runs the image in the value of its own name. The simulator fails `exits-with-error`.
    pub fn hook(self, name: &str, annotations: &str) -> Self {
        let text = format!(
            "apiVersion: batch/v1\nkind: Job\nmetadata:\n  name: {name}\n  annotations: {annotations}\nspec:\n  backoffLimit: 0\n  template:\n    spec:\n      restartPolicy: Never\n      containers:\n      - name: job\n        image: {{{{ .Values.{name} | default \"job\" }}}}\n"
        );
        self.file(&format!("templates/{name}.yaml"), &text)
    }

    /// Returns the directory, as the command line takes it.
    pub fn write(&self, env: &impl TestEnv) -> String {
        let _ = fs::remove_dir_all(env.dir().join(&self.directory));
        for (path, text) in &self.files {
            env.write(&format!("{}/{path}", self.directory), text);
        }
        format!("./{}", self.directory)
    }
}
