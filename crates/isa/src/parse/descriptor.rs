//! The directives between `.amdhsa_kernel` and its end.

use gpu_arch::Target;

use super::{
    ParseError, ParseErrorKind, Result,
    cursor::Cursor,
    error::{excerpt, refuse},
    expression::Symbols,
};
use crate::{DescriptorField, KernelDescriptor, SourceLocation};

pub(super) struct DescriptorBlock {
    descriptor: KernelDescriptor,
    /// Values that name symbols defined later, as compilers write register counts.
    deferred: Vec<(DescriptorField, String, SourceLocation)>,
    pub(super) location: SourceLocation,
}

impl DescriptorBlock {
    pub(super) fn new(target: Target, location: &SourceLocation) -> Self {
        Self {
            descriptor: KernelDescriptor::new(target),
            deferred: Vec::new(),
            location: location.clone(),
        }
    }

    pub(super) fn add(
        &mut self,
        directive: &str,
        cursor: Cursor,
        symbols: &Symbols,
        location: &SourceLocation,
    ) -> Result<()> {
        let Some(name) = directive.strip_prefix(".amdhsa_") else {
            refuse!(
                Directive,
                "`{}` cannot stand in a descriptor; put `.end_amdhsa_kernel` before it",
                excerpt(directive)
            );
        };
        let processor = self.descriptor.target().processor();
        // LLVM takes this on every processor, even one without XNACK.
        if name == DescriptorField::ReserveXnackMask.name()
            && !processor.limits().has_target_features
        {
            return Ok(());
        }
        let Some(&field) =
            DescriptorField::ALL.iter().find(|f| f.name() == name && f.exists_on(processor))
        else {
            refuse!(Directive, "{processor} has no descriptor field `{}`", excerpt(directive));
        };
        if self.descriptor.explicit(field).is_some()
            || self.deferred.iter().any(|known| known.0 == field)
        {
            refuse!(Directive, "`{directive}` is given twice; keep one");
        }
        if symbols.partial(&mut { cursor })?.is_ok() {
            return self.set(field, cursor, symbols);
        }
        self.deferred.push((field, cursor.rest().to_owned(), location.clone()));
        Ok(())
    }

    fn set(&mut self, field: DescriptorField, mut cursor: Cursor, symbols: &Symbols) -> Result<()> {
        let value = symbols.bounded(&mut cursor, field.name(), 0, field.max_value().into())?;
        self.descriptor.set(field, value as u32);
        cursor.expect_end()
    }

    pub(super) fn finish(mut self, symbols: &Symbols) -> Result<KernelDescriptor> {
        for (field, text, location) in std::mem::take(&mut self.deferred) {
            match self.set(field, Cursor::new(&text), symbols) {
                // Newer compilers derive this hint from the distance between two labels.
                Err(_) if field == DescriptorField::InstPrefSize => {}
                result => result.map_err(|error| error.at(&location))?,
            }
        }
        let processor = self.descriptor.target().processor();
        let mut mandatory =
            DescriptorField::MANDATORY.into_iter().filter(|f| f.exists_on(processor));
        match mandatory.find(|&field| self.descriptor.explicit(field).is_none()) {
            Some(missing) => {
                let message = format!("the descriptor lacks `.amdhsa_{}`", missing.name());
                Err(ParseError::from(ParseErrorKind::Directive(message)).at(&self.location))
            }
            None => Ok(self.descriptor),
        }
    }
}
