"""Where the paper disagrees with itself or with its sources. The report lists these."""

INCONSISTENCIES = (
    "An all-search Rank-1 of 85.05 with a margin of 8.23 implies a runner-up at 76.82, yet its listed rivals DNS "
    "(77.27) and MSCMNet (78.53) report more, as does MCJA with test-time ranking (89.51).",
    "The implied indoor runners-up (84.21 Rank-1, 86.83 mAP) are exactly DNS's, and 77.27 + 8.23 = 85.50, so 85.05 "
    "may be a swap of digits. That is a conjecture: we keep 85.05.",
    "The implied Rank-10 runners-up (97.60, 99.00) are DEEN's. DNS's own all-search Rank-10 (97.95) beats the "
    "97.67 claimed as best, and its Rank-20 (99.50) beats the implied 99.31.",
    "Rank-1 leads by 8 points, while Rank-10 leads by 0.07 and all-search mAP does not lead. The text describes a "
    "gallery of every visible image, whereas the rivals' numbers are single-shot. A larger gallery raises Rank-1 "
    "in this way.",
    "The derived baseline (87.47 Rank-1, 63.84 mAP) has an oddly low mAP: each module alone adds 18 to 20 points "
    "of it, and all three add only 23.34.",
    "On RegDB the method section uses two ResNet stages, but the implementation section removes only the fourth.",
)
