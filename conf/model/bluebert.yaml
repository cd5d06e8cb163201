# BlueBERT, PubMed and MIMIC, uncased (masked)
name: bluebert
name_or_path: bionlp/bluebert_pubmed_mimic_uncased_L-12_H-768_A-12
