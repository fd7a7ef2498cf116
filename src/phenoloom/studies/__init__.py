"""The five studies: each one's steps, saved model and report sections."""
