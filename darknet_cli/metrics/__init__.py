"""Scores: mAP, COCO's AP and top-k accuracy."""
