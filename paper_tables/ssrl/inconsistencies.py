"""Where the paper disagrees with itself or with its sources. The report lists these."""

INCONSISTENCIES = (
    "On RegDB, Table 1 gives 93.64 / 82.55 to visible-to-infrared and 93.52 / 82.43 to infrared-to-visible. The "
    "prose swaps the directions. We follow the table.",
    "The prose claims the state of the art on SYSU-MM01, but in Table 1 DEEN leads all six columns. SSRL is second "
    "in three, and seventh in indoor mAP. On RegDB it leads the ranks but not mAP.",
    "SYSU-MM01 is said to have 287,628 visible and 15,729 infrared images. HIW-Net says 30,071 and 15,792.",
    "LLCM's test set is given as 13,909 boxes, but its parts (8,680 and 7,166) sum to 15,846, which is also what "
    "the stated total requires.",
    "Table 2's rivals equal Table 3 of DEEN's paper, even the starred rows that are presented as reruns. LLCM's "
    "authors have since replaced those numbers, so Table 2 may not be comparable with today's LLCM code.",
    "In Table 1, HSME's Rank-10 of 32.74 is implausible beside its Rank-1 of 20.68. ADP is the paper that Table 2 "
    "calls CAJ. A few cells differ from DEEN's table, such as DCLNet's.",
    "Table 6's 84.33M parameters leave out two of the full model's three sets of classifiers, on our reading. Its "
    "FLOPs column has no unit, and matches multiply-adds.",
    "Eq. 7 would pull different people together if 'cos' were a similarity. The text calls it a distance, and "
    "never gives the margin.",
    "Figure 1's caption swaps the cases drawn in (b) and (c). Table 3's caption calls ISL intra-class. Table 2 "
    "misspells the method as SRRL.",
)
