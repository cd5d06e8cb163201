# Bio+Clinical BERT (masked)
name: clinicalbert
name_or_path: emilyalsentzer/Bio_ClinicalBERT
