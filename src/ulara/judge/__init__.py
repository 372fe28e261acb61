"""The judge: a model that scores a sample of the requests, so that no person need label them."""
