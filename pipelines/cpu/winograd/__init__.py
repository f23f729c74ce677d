"""Winograd convolution: Y = Aᵀ ((G g Gᵀ) ⊙ (Bᵀ d B)) A, for a filter g and each patch d."""
