//! Lets a router's owner allow, and account for, each call to a remote encoder.

use async_trait::async_trait;

use super::{Embedding, Encoder, EncoderError, LanguageSupport};

/// Admits each text of a request before it goes to a remote encoder.
#[async_trait]
pub trait Meter: Sync {
    /// `None` refuses the call, and with it the request.
    async fn admit(&self, text: &str) -> Option<Box<dyn Charge>>;
}

/// One admitted call. It is dropped unsettled if the call is never made.
pub trait Charge: Send {
    /// This runs on the encoder's thread, even if nobody is waiting for the decision any longer.
    fn settle(self: Box<Self>, call: RemoteCall);
}

/// Receives each remote call that embeds a router's triggers, with the texts that were sent.
pub type IndexMeter<'a> = &'a (dyn Fn(&[&str], RemoteCall) + Sync);

/// The result of one call to a remote encoder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RemoteCall {
    /// How it ended.
    pub outcome: RemoteOutcome,
    /// The input tokens that the endpoint reported, if it did.
    pub tokens: Option<u64>,
}

/// How a call to a remote encoder ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemoteOutcome {
    /// With a vector for each text.
    Answered,
    /// It never got to the endpoint.
    Unsent,
    /// With an error status.
    Refused,
    /// No answer came in time.
    TimedOut,
    /// The answer was cut or unusable.
    Failed,
}

/// An encoder whose calls are reported to `meter`.
pub(crate) struct Metered<'a> {
    pub(crate) encoder: &'a dyn Encoder,
    pub(crate) meter: Option<IndexMeter<'a>>,
}

impl Encoder for Metered<'_> {
    fn embed(&self, texts: &[&str]) -> Result<Vec<Embedding>, EncoderError> {
        let (embeddings, call) = self.encoder.embed_metered(texts);
        if let (Some(meter), Some(call)) = (self.meter, call) {
            meter(texts, call);
        }
        embeddings
    }

    fn fingerprint(&self) -> &str {
        self.encoder.fingerprint()
    }

    fn language_support(&self) -> &LanguageSupport {
        self.encoder.language_support()
    }

    fn concurrency(&self) -> usize {
        self.encoder.concurrency()
    }
}
