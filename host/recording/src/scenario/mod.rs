use cuhost_events::RunHeader;
pub struct Scenario;
#[derive(Debug, thiserror::Error)]
#[error("scenarios cannot be read yet")]
pub struct ScenarioError;
pub(crate) struct Recorded {
    pub header: RunHeader,
    pub recording: Vec<u8>,
    pub watermarks: Vec<u64>,
}
impl Scenario {
    pub fn parse(_text: &str) -> Result<Scenario, ScenarioError> {
        Err(ScenarioError)
    }
    pub(crate) fn record(&self) -> Result<Recorded, ScenarioError> {
        Err(ScenarioError)
    }
}
