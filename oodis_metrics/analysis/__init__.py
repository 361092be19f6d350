"""Why a model scores as it does, from the records alone."""
