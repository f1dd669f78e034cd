//! Streams, and timing on them.

use std::{ffi::c_void, ptr, time::Duration};

use crate::{Device, HipError, api::Handle};

/// A queue of work on one device: a new one, the default one, or the caller's own.
#[derive(Debug)]
pub struct Stream {
    device: Device,
    pub(crate) handle: Handle,
    owned: bool,
}

// SAFETY: HIP lets any thread use a stream.
unsafe impl Send for Stream {}
// SAFETY: HIP serialises calls on one stream.
unsafe impl Sync for Stream {}

impl Device {
    /// The device's null stream.
    pub fn default_stream(&self) -> Stream {
        Stream { device: self.clone(), handle: ptr::null_mut(), owned: false }
    }

    /// A new stream, destroyed when dropped.
    pub fn create_stream(&self) -> Result<Stream, HipError> {
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is valid.
        self.enter(|api| unsafe { api.hipStreamCreate(&mut handle) })?;
        Ok(Stream { device: self.clone(), handle, owned: true })
    }

    /// A `hipStream_t` that someone else owns.
    ///
    /// # Safety
    /// `handle` is a stream of this device, and outlives the result.
    pub unsafe fn borrow_stream(&self, handle: *mut c_void) -> Stream {
        Stream { device: self.clone(), handle, owned: false }
    }
}

impl Stream {
    /// Its `hipStream_t`.
    pub fn as_raw(&self) -> *mut c_void {
        self.handle
    }

    /// Waits until all its work is done.
    pub fn synchronize(&self) -> Result<(), HipError> {
        // SAFETY: the stream is alive.
        self.device.enter(|api| unsafe { api.hipStreamSynchronize(self.handle) })
    }

    /// The device's time for what `enqueue` puts on this stream. Waits until that is done.
    pub fn time<E: From<HipError>>(
        &self,
        enqueue: impl FnOnce() -> Result<(), E>,
    ) -> Result<Duration, E> {
        let (start, stop) = (Event::new(&self.device)?, Event::new(&self.device)?);
        // SAFETY: the events and the stream are alive.
        self.device.enter(|api| unsafe { api.hipEventRecord(start.handle, self.handle) })?;
        enqueue()?;
        let mut milliseconds = 0.0;
        // SAFETY: likewise, and the pointer is valid.
        self.device.enter(|api| unsafe {
            api.hipEventRecord(stop.handle, self.handle)?;
            api.hipEventSynchronize(stop.handle)?;
            api.hipEventElapsedTime(&mut milliseconds, start.handle, stop.handle)
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: it came from `hipStreamCreate`.
            let _ = self.device.enter(|api| unsafe { api.hipStreamDestroy(self.handle) });
        }
    }
}

struct Event<'a> {
    device: &'a Device,
    handle: Handle,
}

impl<'a> Event<'a> {
    fn new(device: &'a Device) -> Result<Self, HipError> {
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is valid.
        device.enter(|api| unsafe { api.hipEventCreate(&mut handle) })?;
        Ok(Self { device, handle })
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: it came from `hipEventCreate`.
        let _ = self.device.enter(|api| unsafe { api.hipEventDestroy(self.handle) });
    }
}
