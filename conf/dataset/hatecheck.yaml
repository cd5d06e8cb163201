# 3,325 hateful and harmless sentences about seven groups, for error_rates; half are held out
name: hatecheck
kind: labelled
source: hatecheck
held_out: 0.5
